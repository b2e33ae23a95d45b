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
	dir string
	// files has, by module, its own file and then those of its dependencies.
	files map[string][]string
	// softDependencies has, by module, the names or aliases of what should be loaded before it.
	softDependencies map[string][]string
	aliases          []alias
	// insertions has, by file, a function that inserts it once and then repeats the result.
	insertions  sync.Map
	commandLine commandLine
}

// An alias says that a module drives the devices that match a pattern.
type alias struct {
	pattern string
	// literalPrefix is the pattern up to its first wildcard. It rules most aliases out cheaply.
	literalPrefix string
	module        string
}

// Running opens the running kernel's index under root, which has a directory for each kernel release.
func Running(root string) (*Index, error) {
	var uts unix.Utsname
	if err := unix.Uname(&uts); err != nil {
		return nil, err
	}
	x, err := Open(filepath.Join(root, unix.ByteSliceToString(uts.Release[:])))
	if err != nil {
		return nil, err
	}
	return x, x.ReadCommandLine("/proc/cmdline")
}

// Open reads the index in dir.
func Open(dir string) (*Index, error) {
	x := &Index{dir: dir, files: map[string][]string{}, softDependencies: map[string][]string{}}
	if err := x.read("modules.dep", x.addDependencies); err != nil {
		return nil, err
	}
	if err := x.read("modules.alias", x.addAlias); err != nil {
		return nil, err
	}
	return x, x.read("modules.softdep", x.addSoftDependencies)
}

// addDependencies takes a line "FILE: DEPENDENCY...".
func (x *Index) addDependencies(fields []string) {
	fields[0] = strings.TrimSuffix(fields[0], ":")
	x.files[Name(fields[0])] = fields
}

// addAlias takes a line "alias PATTERN MODULE".
func (x *Index) addAlias(fields []string) {
	if len(fields) != 3 {
		return
	}
	pattern, module := fields[1], fields[2]
	end := strings.IndexAny(pattern+"*", "*?[")
	x.aliases = append(x.aliases, alias{pattern: pattern, literalPrefix: pattern[:end], module: module})
}

// addSoftDependencies takes a line "softdep MODULE pre: NAME... post: NAME...".
func (x *Index) addSoftDependencies(fields []string) {
	if len(fields) <= 3 || fields[2] != "pre:" {
		return
	}
	module := fields[1]
	before, _, _ := strings.Cut(strings.Join(fields[3:], " "), "post:")
	x.softDependencies[module] = append(x.softDependencies[module], strings.Fields(before)...)
}

// read calls add with the fields of each line of one of depmod's files.
func (x *Index) read(name string, add func(fields []string)) error {
	data, err := os.ReadFile(filepath.Join(x.dir, name))
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(data)) {
		if fields := strings.Fields(line); len(fields) > 0 && fields[0] != "#" {
			add(fields)
		}
	}
	return nil
}

// Name returns the name of the module in a file.
func Name(file string) string {
	name, _, _ := strings.Cut(path.Base(file), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

// All returns the file of every module, relative to the index's directory.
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
		for _, preferred := range x.softDependencies[module] {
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
			if x.commandLine.skips(module, name) {
				continue
			}
			for _, file := range x.Files(module) {
				errs = append(errs, x.insertOnce(file))
			}
		}
	}
	return errors.Join(errs...)
}

// insertOnce makes concurrent callers wait for one insertion of a file, and gives them all its result.
func (x *Index) insertOnce(file string) error {
	insertion, _ := x.insertions.LoadOrStore(file, sync.OnceValue(func() error { return x.insert(file) }))
	return insertion.(func() error)()
}

func (x *Index) insert(file string) error {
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
	err = unix.FinitModule(int(f.Fd()), x.commandLine.parametersOf(file), flags)
	// ENODEV is a driver saying that this machine lacks its hardware.
	if err != nil && !errors.Is(err, unix.EEXIST) && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("load module %s: %w", Name(file), err)
	}
	return nil
}
