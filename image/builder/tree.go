package builder

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/image/cpio"
	"github.com/keelson-os/keelson/image/debian"
)

// A tree is a filesystem being put together in memory. It collects the errors of reading
// files, so that the code which fills it can be a plain list. Check them with err.
type tree struct {
	builder *Builder
	nodes   map[string]node // by path, without a leading slash
	errs    []error
}

type node struct {
	mode fs.FileMode
	data []byte // a link's target, or a file's content
}

func (b *Builder) newTree() *tree { return &tree{builder: b, nodes: map[string]node{}} }

func (t *tree) err() error { return errors.Join(t.errs...) }

func (t *tree) put(name string, n node) {
	name = strings.TrimPrefix(name, "/")
	t.nodes[name] = n
	if parent := path.Dir(name); parent != "." {
		t.dir(parent)
	}
}

func (t *tree) dir(names ...string) {
	for _, name := range names {
		t.put(name, node{mode: fs.ModeDir | 0o755})
	}
}

func (t *tree) link(name, target string) { t.put(name, node{fs.ModeSymlink | 0o777, []byte(target)}) }

func (t *tree) file(name string, data []byte) { t.put(name, node{0o644, data}) }

func (t *tree) read(source string) []byte {
	data, err := os.ReadFile(source)
	t.errs = append(t.errs, err)
	return data
}

func (t *tree) program(name, source string) { t.put(name, node{0o755, t.read(source)}) }

// fromDebian returns a file of Debian's, and notes its package for the manifest.
func (t *tree) fromDebian(source string) []byte {
	t.builder.used[t.builder.debian.Owners[source]] = true
	return t.read(t.builder.inDebian(source))
}

// debianProgram adds one of Debian's programs or libraries, with the libraries that it needs.
func (t *tree) debianProgram(name, source string) {
	if _, ok := t.nodes[strings.TrimPrefix(name, "/")]; ok {
		return
	}
	data := t.fromDebian(source)
	t.put(name, node{0o755, data})
	file, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		t.errs = append(t.errs, fmt.Errorf("%s: %w", source, err))
		return
	}
	libraries, err := file.ImportedLibraries()
	t.errs = append(t.errs, err)
	for _, library := range libraries {
		t.debianProgram(debian.Libraries+"/"+library, debian.Libraries+"/"+library)
	}
}

// paths lists parents before their children.
func (t *tree) paths() []string { return slices.Sorted(maps.Keys(t.nodes)) }

func (t *tree) digest() []byte {
	sum := sha256.New()
	for _, name := range t.paths() {
		fmt.Fprintf(sum, "%q %d %d\n", name, t.nodes[name].mode, len(t.nodes[name].data))
		sum.Write(t.nodes[name].data)
	}
	return sum.Sum(nil)
}

// write makes dir hold the tree, with modes that do not depend on the umask.
func (t *tree) write(dir string) error {
	if err := t.err(); err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := os.Chmod(dir, 0o755); err != nil {
		return err
	}
	for _, name := range t.paths() {
		if err := t.nodes[name].write(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

func (n node) write(path string) error {
	switch n.mode.Type() {
	case fs.ModeSymlink:
		return os.Symlink(string(n.data), path)
	case fs.ModeDir:
		if err := os.Mkdir(path, 0o755); err != nil {
			return err
		}
		return os.Chmod(path, 0o755)
	default:
		if err := os.WriteFile(path, n.data, n.mode); err != nil {
			return err
		}
		return os.Chmod(path, n.mode)
	}
}

func (t *tree) cpio() []byte {
	var entries []cpio.Entry
	for _, name := range t.paths() {
		entries = append(entries, cpio.Entry{Name: name, Mode: t.nodes[name].mode, Data: t.nodes[name].data})
	}
	return cpio.Archive(entries...)
}
