// Package container makes small container images out of programs.
package container

import (
	"bytes"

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
	files := Files{}
	for path, content := range s.Programs {
		files[path] = Regular(0o755, content)
	}
	for path, target := range s.Links {
		files[path] = Link(target)
	}
	layer, err := files.Layer()
	if err != nil {
		return nil, err
	}
	return Stack(s.Config, layer)
}

// Stack returns an image of layers, the lowest first.
func Stack(config v1.Config, layers ...v1.Layer) (v1.Image, error) {
	file := &v1.ConfigFile{OS: "linux", Architecture: "amd64", Config: config, RootFS: v1.RootFS{Type: "layers"}}
	base, err := mutate.ConfigFile(empty.Image, file)
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layers...)
}

// Archive returns the image as a Docker archive, under the given name.
func (s Spec) Archive(reference string) ([]byte, error) {
	tag, err := name.NewTag(reference)
	if err != nil {
		return nil, err
	}
	image, err := s.Image()
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = tarball.Write(tag, image, &out)
	return out.Bytes(), err
}
