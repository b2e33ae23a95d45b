package modules

import (
	"slices"
	"strings"
)

// canWait has the directories of the modules that no service of a node needs: those for graphics, sensors and pods'
// devices. Some take seconds to load.
func canWait() []string {
	return strings.Fields(`kernel/arch/x86/kvm/ kernel/drivers/gpu/ kernel/drivers/hwmon/ kernel/drivers/edac/
		kernel/drivers/infiniband/ kernel/drivers/platform/ kernel/drivers/powercap/ kernel/drivers/thermal/`)
}

// ByUrgency returns the modules for the aliases, in two lists: those that a boot waits for, and those that it need not.
func (x *Index) ByUrgency(aliases ...string) (urgent, later []string) {
	dirs := canWait()
	for _, alias := range aliases {
		for _, module := range x.Match(alias) {
			if x.commandLine.skips(module, alias) { // Load cannot tell, since it is given the module's name
				continue
			}
			files := x.files[module]
			isIn := func(dir string) bool { return strings.HasPrefix(files[0], dir) }
			if len(files) > 0 && slices.ContainsFunc(dirs, isIn) {
				later = append(later, module)
			} else {
				urgent = append(urgent, module)
			}
		}
	}
	return urgent, later
}
