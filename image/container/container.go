// Package container makes small container images out of programs.
package container

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Spec is the content of an image with one layer. Paths have no leading slash.
type Spec struct {
	Programs map[string][]byte
	Links    map[string]string
	Config   v1.Config
}

// Image returns the image. The same spec gives the same digest.
func (s Spec) Image() (v1.Image, error) {
	var content bytes.Buffer
	w := tar.NewWriter(&content)
	var errs []error
	for _, path := range slices.Sorted(maps.Keys(s.Programs)) {
		errs = append(errs, w.WriteHeader(&tar.Header{Name: path, Mode: 0o755, Size: int64(len(s.Programs[path]))}))
		_, err := w.Write(s.Programs[path])
		errs = append(errs, err)
	}
	for _, path := range slices.Sorted(maps.Keys(s.Links)) {
		errs = append(errs, w.WriteHeader(&tar.Header{Name: path, Mode: 0o777, Typeflag: tar.TypeSymlink, Linkname: s.Links[path]}))
	}
	if err := errors.Join(append(errs, w.Close())...); err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content.Bytes())), nil }, tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "amd64", Config: s.Config, RootFS: v1.RootFS{Type: "layers"}})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// Archive returns the image as a Docker archive, under the given name.
func (s Spec) Archive(reference string) ([]byte, error) {
	tag, err1 := name.NewTag(reference)
	image, err2 := s.Image()
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err := tarball.Write(tag, image, &out)
	return out.Bytes(), err
}
