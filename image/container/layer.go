package container

import (
	"archive/tar"
	"bytes"
	"io"
	"maps"
	"path"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Files are the content of a layer, by paths with no leading slash.
type Files map[string]File

// A File is a regular file, a link or a directory.
type File struct {
	kind    byte
	mode    int64
	content []byte
	// Target is where a link leads.
	Target string
}

// Regular returns a file with that content.
func Regular(mode int64, content []byte) File {
	return File{kind: tar.TypeReg, mode: mode, content: content}
}

// Link returns a symbolic link.
func Link(target string) File { return File{kind: tar.TypeSymlink, mode: 0o777, Target: target} }

// Dir returns a directory. One that holds something, and has the usual mode, need not be listed.
func Dir(mode int64) File { return File{kind: tar.TypeDir, mode: mode} }

// Layer packs the files. The same files give the same digest.
func (f Files) Layer() (v1.Layer, error) {
	all := maps.Clone(f)
	for name := range f {
		for dir := path.Dir(name); dir != path.Dir(dir); dir = path.Dir(dir) {
			if _, ok := all[dir]; !ok {
				all[dir] = Dir(0o755)
			}
		}
	}
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		file := all[name]
		header := tar.Header{
			Name:     name,
			Typeflag: file.kind,
			Mode:     file.mode,
			Size:     int64(len(file.content)),
			Linkname: file.Target,
		}
		if err := w.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := w.Write(file.content); err != nil {
			return nil, err
		}
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithCompressedCaching)
}
