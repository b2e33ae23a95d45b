package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keelson-os/keelson/api/kernelargs"
)

// BootArguments returns what is added to the kernel's command line: the kernel arguments in their order, and then each
// module parameter as MODULE.NAME=VALUE. That reaches a module wherever it is loaded from, and one that is built in.
func (h Host) BootArguments() []string {
	all := slices.Clone(h.KernelArguments)
	h.eachModuleParameter(func(_, argument string) { all = append(all, argument) })
	return all
}

// eachModuleParameter calls use with the path of each parameter's field, and with the parameter as an argument.
func (h Host) eachModuleParameter(use func(path, argument string)) {
	for _, module := range sortedKeys(h.ModuleParameters) {
		for _, name := range sortedKeys(h.ModuleParameters[module]) {
			value := h.ModuleParameters[module][name]
			if strings.Contains(value, " ") {
				value = `"` + value + `"`
			}
			use("moduleParameters."+module+"."+name, module+"."+name+"="+value)
		}
	}
}

// checkKernel checks only the spelling. A later release may refuse more arguments, and must still read what is stored.
func (h Host) checkKernel(fault faultFunc) {
	for i, argument := range h.KernelArguments {
		fault(itemPath("kernelArguments", i), kernelargs.CheckSpelling(argument))
	}
	for _, module := range sortedKeys(h.ModuleParameters) {
		fault("moduleParameters."+module, checkPattern(module, `\w[\w-]{0,54}`, "a module's name"))
		for _, name := range sortedKeys(h.ModuleParameters[module]) {
			fault("moduleParameters."+module+"."+name, checkPattern(name, `\w[\w.-]*`, "a parameter's name"))
		}
	}
	h.eachModuleParameter(func(path, argument string) { fault(path, kernelargs.CheckSpelling(argument)) })
}

// checkKernelWorkable refuses what no boot file would be signed with.
func (f *File) checkKernelWorkable(fault faultFunc, l layer) {
	if len(l.KernelArguments)+len(l.ModuleParameters) == 0 {
		return
	}
	check := func(path, argument string) {
		if kernelargs.CheckSpelling(argument) == nil { // checkKernel reports the others
			fault(path, kernelargs.Check(argument))
		}
	}
	for i, argument := range l.KernelArguments {
		check(itemPath("kernelArguments", i), argument)
	}
	l.eachModuleParameter(func(path, argument string) {
		check(path, argument)
		fault(path, checkSysctlValue(kernelargs.Value(argument))) // the kernel reads both in the same way
	})
	merged := f.Settings(l.node, l.group)
	path := "kernelArguments"
	if len(l.KernelArguments) == 0 {
		path = "moduleParameters"
	}
	fault(path, kernelargs.CheckSize(merged.BootArguments()))
	fault(path, merged.checkParametersAreSetOnce())
}

// checkParametersAreSetOnce refuses a parameter of which it would be unclear whose value wins.
func (h Host) checkParametersAreSetOnce() error {
	seen := map[string]bool{}
	for _, argument := range h.KernelArguments {
		seen[kernelargs.Name(argument)] = true
	}
	var errs []error
	h.eachModuleParameter(func(_, argument string) {
		name := kernelargs.Name(argument)
		if seen[name] {
			const format = "%s is set twice; set it only under moduleParameters, with - and _ in the same places"
			errs = append(errs, fmt.Errorf(format, name))
		}
		seen[name] = true
	})
	return errors.Join(errs...)
}

// isCutAtComma reports whether YAML has made several entries of a list such as [console=ttyS1,115200].
func isCutAtComma(list *yaml.Node) bool {
	for i := 1; i < len(list.Content); i++ {
		before, next := list.Content[i-1], list.Content[i]
		if followsComma(before, next) && isPlain(before) && isPlain(next) && strings.Contains(before.Value, "=") {
			return true
		}
	}
	return false
}
