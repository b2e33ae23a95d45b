//go:build qemu

package conformance

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/keelson-os/keelson/image/container"
	"github.com/keelson-os/keelson/image/debian"
)

func text(content string) container.File { return container.Regular(0o644, []byte(content)) }

func copyOf(t *testing.T, name string, mode int64) container.File {
	content, err := os.ReadFile(name)
	check(t, err)
	return container.Regular(mode, content)
}

var unneeded = regexp.MustCompile(`^usr/share/|/gconv/`)

// debianFiles returns those of a tree, but for what a lower layer has.
func debianFiles(t *testing.T, lower container.Files, tree *debian.Tree) container.Files {
	found := container.Files{}
	for name := range tree.Owners {
		if below, ok := lower[name]; unneeded.MatchString(name) || (ok && below.Target != "/bin/busybox") {
			continue
		}
		from := filepath.Join(tree.Dir, name)
		info, err := os.Lstat(from)
		if check(t, err); info.Mode()&fs.ModeSymlink == 0 {
			found[name] = copyOf(t, from, int64(info.Mode().Perm()))
			continue
		}
		target, err := os.Readlink(from)
		check(t, err)
		found[name] = container.Link(target)
	}
	return found
}
