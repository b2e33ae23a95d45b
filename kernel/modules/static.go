package modules

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// A staticNode is a device file that has to be there before its module is. Opening it makes the kernel load that.
type staticNode struct {
	// name is relative to /dev.
	name   string
	kind   uint32
	number uint64
}

// staticNodes reads lines such as "tun net/tun c10:200".
func (x *Index) staticNodes() (nodes []staticNode, err error) {
	kinds := map[rune]uint32{'c': unix.S_IFCHR, 'b': unix.S_IFBLK}
	err = x.read("modules.devname", func(fields []string) {
		var module, name string
		var kind rune
		var major, minor uint32
		_, err := fmt.Sscanf(strings.Join(fields, " "), "%s %s %c%d:%d", &module, &name, &kind, &major, &minor)
		if err == nil && kinds[kind] != 0 {
			nodes = append(nodes, staticNode{name: name, kind: kinds[kind], number: unix.Mkdev(major, minor)})
		}
	})
	return nodes, err
}

// MakeStaticNodes makes the device files whose modules are loaded at their first use, such as loop-control and net/tun.
func (x *Index) MakeStaticNodes(dev string) error {
	nodes, err := x.staticNodes()
	errs := []error{err}
	for _, n := range nodes {
		errs = append(errs, n.makeIn(dev))
	}
	// These check a caller's rights themselves, and other systems open them to every user too.
	for _, name := range []string{"net/tun", "fuse", "vfio/vfio"} {
		errs = append(errs, os.Chmod(filepath.Join(dev, name), 0o666))
	}
	return errors.Join(errs...)
}

func (n staticNode) makeIn(dev string) error {
	path := filepath.Join(dev, n.name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := unix.Mknod(path, n.kind|0o600, int(n.number)); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("make %s: %w", path, err)
	}
	return nil
}
