//go:build qemu

package conformance

import (
	"archive/tar"
	"bytes"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/keelson-os/keelson/image/debian"
)

// files are the content of a layer, by paths with no leading slash.
type files map[string]file

type file struct {
	kind    byte
	mode    int64
	content []byte // or a link's target
}

func text(content string) file { return file{tar.TypeReg, 0o644, []byte(content)} }
func link(target string) file  { return file{tar.TypeSymlink, 0o777, []byte(target)} }
func folder(mode int64) file   { return file{tar.TypeDir, mode, nil} }

func copyOf(t *testing.T, name string, mode int64) file {
	content, err := os.ReadFile(name)
	check(t, err)
	return file{tar.TypeReg, mode, content}
}

var unneeded = regexp.MustCompile(`^usr/share/|/gconv/`)

// debianFiles returns those of a tree, but for what a lower layer has.
func debianFiles(t *testing.T, lower files, tree *debian.Tree) files {
	found := files{}
	for name := range tree.Owners {
		if below, ok := lower[name]; unneeded.MatchString(name) || (ok && string(below.content) != "/bin/busybox") {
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
		found[name] = link(target)
	}
	return found
}

func (f files) layer(t *testing.T) v1.Layer {
	all := maps.Clone(f)
	for name := range f {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			if _, ok := all[dir]; !ok {
				all[dir] = folder(0o755)
			}
		}
	}
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		entry := all[name]
		header := &tar.Header{Name: name, Typeflag: entry.kind, Mode: entry.mode, Size: int64(len(entry.content))}
		if entry.kind == tar.TypeSymlink {
			header.Linkname, header.Size = string(entry.content), 0
		}
		check(t, w.WriteHeader(header))
		_, err := w.Write(entry.content[:header.Size])
		check(t, err)
	}
	check(t, w.Close())
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.Bytes())), nil }, tarball.WithCompressedCaching)
	check(t, err)
	return layer
}
