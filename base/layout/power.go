package layout

// PowerCommands are the names in [Bin] by which the kernel and guest agents shut a machine down. Each is a link to
// [Init].
func PowerCommands() []string { return []string{"halt", "poweroff", "reboot", "shutdown"} }
