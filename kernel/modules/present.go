package modules

import (
	"io/fs"
	"os"
	"slices"
	"strings"
)

// Present returns the alias of every device that the kernel knows now.
func Present() []string { return presentIn(os.DirFS("/sys")) }

// presentIn reads what each device's uevent says, as udev does. Some buses, such as that of eMMC and SD cards, have no
// modalias files. The board itself is on no bus.
func presentIn(sys fs.FS) []string {
	files, _ := fs.Glob(sys, "bus/*/devices/*/uevent") // the pattern is valid
	var aliases []string
	for _, file := range append(files, "class/dmi/id/uevent") {
		event, _ := fs.ReadFile(sys, file) // the device may have gone
		for line := range strings.Lines(string(event)) {
			if alias, ok := strings.CutPrefix(strings.TrimSpace(line), "MODALIAS="); ok && alias != "" {
				aliases = append(aliases, alias)
			}
		}
	}
	slices.Sort(aliases)
	return slices.Compact(aliases)
}
