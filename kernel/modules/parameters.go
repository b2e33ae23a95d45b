package modules

import (
	"os"
	"strings"

	"github.com/keelson-os/keelson/api/kernelargs"
)

// A commandLine is what the kernel's says about modules. The kernel applies it only to those that are built in, and
// leaves the rest to whoever loads them.
type commandLine struct {
	// parameters has, by module, what it is loaded with.
	parameters map[string][]string
	// unwanted are the modules of modprobe.blacklist, which are loaded by name but not for a device.
	unwanted map[string]bool
	// forbidden are those of module_blacklist, which the kernel refuses.
	forbidden map[string]bool
}

// ReadCommandLine has the index load modules as the kernel's command line in a file says, as modprobe does.
func (x *Index) ReadCommandLine(file string) error {
	line, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	x.commandLine = parseCommandLine(string(line))
	return nil
}

func parseCommandLine(line string) commandLine {
	c := commandLine{parameters: map[string][]string{}, unwanted: map[string]bool{}, forbidden: map[string]bool{}}
	lists := map[string]map[string]bool{"modprobe.blacklist": c.unwanted, "module_blacklist": c.forbidden}
	for _, argument := range kernelargs.Split(line) {
		name := kernelargs.Name(argument)
		if name == "__" { // what follows "--" is init's
			break
		}
		if list := lists[name]; list != nil {
			for module := range strings.SplitSeq(kernelargs.Value(argument), ",") {
				list[strings.ReplaceAll(module, "-", "_")] = true
			}
		} else if module, _, isParameter := strings.Cut(name, "."); isParameter {
			c.parameters[module] = append(c.parameters[module], argument[len(module)+1:])
		}
	}
	return c
}

// skips reports whether a module is left out when the given name or alias is asked for.
func (c commandLine) skips(module, askedFor string) bool {
	return c.forbidden[module] || (c.unwanted[module] && strings.ReplaceAll(askedFor, "-", "_") != module)
}

// parametersOf returns what the module in a file is loaded with.
func (c commandLine) parametersOf(file string) string {
	return strings.Join(c.parameters[Name(file)], " ")
}
