package uki

import (
	"debug/pe"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/kernelargs"
	"github.com/keelson-os/keelson/base/layout"
)

// asBuilt is the section that keeps the build's command line, in an image to which arguments were added.
const asBuilt = ".asbuilt"

// maxCommandLine is the length at which the kernel cuts its command line off.
const maxCommandLine = 2047

// namesRoot is true of the last argument that a build writes. Those that follow it were added.
func namesRoot(argument string) bool {
	return strings.HasPrefix(argument, layout.RootHashParameter+"=")
}

// Arguments returns those that [WithArguments] has added to a kernel image. It reads only a small part of the image.
func Arguments(image io.ReaderAt) ([]string, error) {
	file, err := pe.NewFile(image)
	if err != nil {
		return nil, fmt.Errorf("the kernel image is not an EFI program: %w", err)
	}
	_, added, err := splitAtRoot(string(sectionText(file, CommandLine)))
	return added, err
}

// splitAtRoot returns the arguments before the one that names the root, and those after it.
func splitAtRoot(line string) (own, added []string, err error) {
	all := kernelargs.Split(line)
	at := slices.IndexFunc(all, namesRoot)
	if at < 0 {
		return nil, nil, errors.New("the kernel image's command line names no root")
	}
	return all[:at], all[at+1:], kernelargs.CheckSpelling(all[at])
}

// WithArguments returns a kernel image with these arguments in the place of any that were added before. It drops any
// signature. With none, the result has the command line that was built.
func WithArguments(image []byte, arguments []string) ([]byte, error) {
	if err := kernelargs.CheckAll(arguments); err != nil {
		return nil, err
	}
	stub, sections, err := Split(image)
	if err != nil {
		return nil, err
	}
	at := indexOf(sections, CommandLine)
	if at < 0 {
		return nil, errors.New("the kernel image has no command line")
	}
	if kept := indexOf(sections, asBuilt); kept > at {
		sections[at].Data = sections[kept].Data
		sections = slices.Delete(sections, kept, kept+1)
	}
	if len(arguments) > 0 {
		built := sections[at].Data
		sections[at].Data = []byte(extend(string(built), arguments))
		sections = slices.Insert(sections, at+1, Section{asBuilt, built})
	}
	if err := checkCommandLine(string(sections[at].Data)); err != nil {
		return nil, err
	}
	return Build(stub, sections...)
}

func indexOf(sections []Section, name string) int {
	return slices.IndexFunc(sections, func(s Section) bool { return s.Name == name })
}

// extend appends arguments to a command line. Of most arguments the last one counts. But the kernel takes only the
// first serial console, so the build's makes way for any console among the arguments.
func extend(line string, arguments []string) string {
	own := kernelargs.Split(line)
	if slices.ContainsFunc(arguments, func(a string) bool { return kernelargs.Name(a) == "console" }) {
		own = slices.DeleteFunc(own, func(a string) bool { return strings.HasPrefix(a, "console=ttyS") })
	}
	return strings.Join(append(own, arguments...), " ")
}

// checkCommandLine holds all of a command line to the rules for arguments, whoever has put them there.
func checkCommandLine(line string) error {
	if len(line) > maxCommandLine {
		return fmt.Errorf("the kernel's command line has %d bytes, and the limit is %d", len(line), maxCommandLine)
	}
	own, added, err := splitAtRoot(line)
	errs := []error{err}
	for _, argument := range slices.Concat(own, added) {
		errs = append(errs, kernelargs.Check(argument))
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("the kernel's command line: %w", err)
	}
	return nil
}
