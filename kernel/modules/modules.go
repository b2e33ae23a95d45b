// Package modules loads kernel modules by name or alias, from depmod's indexes.
//
// It does in one process what would take a modprobe for each device. The
// kernel's own requests for modules still go to Debian's modprobe.
package modules

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// An Index knows the modules of one kernel.
type Index struct {
	dir      string
	files    map[string][]string // a module's file, then those of its dependencies
	prefers  map[string][]string // what should be loaded before a module
	aliases  []alias
	inserted sync.Map
}

type alias struct{ pattern, literalPrefix, module string }

// Running opens the running kernel's index in the modules folder root.
func Running(root string) (*Index, error) {
	var uts unix.Utsname
	if err := unix.Uname(&uts); err != nil {
		return nil, err
	}
	return Open(filepath.Join(root, unix.ByteSliceToString(uts.Release[:])))
}

// Open reads the index in dir.
func Open(dir string) (*Index, error) {
	x := &Index{dir: dir, files: map[string][]string{}, prefers: map[string][]string{}}
	if err := x.read("modules.dep", x.addDependencies); err != nil {
		return nil, err
	}
	if err := x.read("modules.alias", x.addAlias); err != nil {
		return nil, err
	}
	return x, x.read("modules.softdep", x.addSoftDependencies)
}

func (x *Index) addDependencies(fields []string) {
	fields[0] = strings.TrimSuffix(fields[0], ":")
	x.files[Name(fields[0])] = fields
}

func (x *Index) addAlias(fields []string) {
	if len(fields) == 3 {
		end := strings.IndexAny(fields[1]+"*", "*?[")
		x.aliases = append(x.aliases, alias{fields[1], fields[1][:end], fields[2]})
	}
}

func (x *Index) addSoftDependencies(fields []string) {
	if len(fields) > 3 && fields[2] == "pre:" {
		pre, _, _ := strings.Cut(strings.Join(fields[3:], " "), "post:")
		x.prefers[fields[1]] = append(x.prefers[fields[1]], strings.Fields(pre)...)
	}
}

func (x *Index) read(name string, each func(fields []string)) error {
	data, err := os.ReadFile(filepath.Join(x.dir, name))
	for line := range strings.Lines(string(data)) {
		if f := strings.Fields(line); len(f) > 0 && f[0] != "#" {
			each(f)
		}
	}
	return err
}

// Name returns the name of the module in a file.
func Name(file string) string {
	name, _, _ := strings.Cut(path.Base(file), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

// All returns the file of every module, relative to the index's folder.
func (x *Index) All() []string {
	var all []string
	for _, files := range x.files {
		all = append(all, files[0])
	}
	slices.Sort(all)
	return all
}

// Match returns the modules that a name or an alias stands for.
func (x *Index) Match(name string) []string {
	if module := strings.ReplaceAll(name, "-", "_"); x.files[module] != nil {
		return []string{module}
	}
	var found []string
	for _, a := range x.aliases {
		if !strings.HasPrefix(name, a.literalPrefix) || slices.Contains(found, a.module) {
			continue
		}
		// To path.Match a slash is special; in an alias it is not.
		if ok, _ := path.Match(strings.ReplaceAll(a.pattern, "/", " "), strings.ReplaceAll(name, "/", " ")); ok {
			found = append(found, a.module)
		}
	}
	return found
}

// Files returns the files to insert for a module, in order, its own last.
func (x *Index) Files(module string) []string {
	var order []string
	seen := map[string]bool{}
	var visit func(module string)
	visit = func(module string) {
		files := x.files[module]
		if seen[module] || files == nil {
			return
		}
		seen[module] = true
		for _, preferred := range x.prefers[module] {
			for _, m := range x.Match(preferred) {
				visit(m)
			}
		}
		for _, dependency := range slices.Backward(files[1:]) {
			visit(Name(dependency))
		}
		order = append(order, files[0])
	}
	visit(module)
	return order
}

// Load loads the modules for each name or alias. One that matches nothing is
// no error: most devices need no module, and some modules are built in.
// A nil Index is that of a host's kernel, which loads what it needs by itself.
func (x *Index) Load(names ...string) error {
	if x == nil {
		return nil
	}
	var errs []error
	for _, name := range names {
		for _, module := range x.Match(name) {
			for _, file := range x.Files(module) {
				errs = append(errs, x.insert(file))
			}
		}
	}
	return errors.Join(errs...)
}

func (x *Index) insert(file string) error {
	once, _ := x.inserted.LoadOrStore(file, sync.OnceValue(func() error {
		if state, _ := os.ReadFile("/sys/module/" + Name(file) + "/initstate"); string(state) == "live\n" {
			return nil
		}
		f, err := os.Open(filepath.Join(x.dir, file))
		if err != nil {
			return err
		}
		defer f.Close()
		flags := 0
		if !strings.HasSuffix(file, ".ko") {
			flags = unix.MODULE_INIT_COMPRESSED_FILE
		}
		// ENODEV is a driver saying that this machine lacks its hardware.
		if err := unix.FinitModule(
			int(f.Fd()),
			"",
			flags,
		); err != nil && !errors.Is(err, unix.EEXIST) &&
			!errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("load module %s: %w", Name(file), err)
		}
		return nil
	}))
	return once.(func() error)()
}

// Present returns the alias of every device that the kernel knows now.
func Present() []string {
	files, _ := filepath.Glob("/sys/bus/*/devices/*/modalias")
	var aliases []string
	for _, file := range files {
		if data, err := os.ReadFile(file); err == nil && len(data) > 1 {
			aliases = append(aliases, strings.TrimSpace(string(data)))
		}
	}
	slices.Sort(aliases)
	return slices.Compact(aliases)
}
