package containerd

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// files are the content of a tar file.
type files map[string][]byte

// must is for steps that work in memory.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (f files) pack() []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(f)) {
		must(0, w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(f[name]))}))
		must(w.Write(f[name]))
	}
	must(0, w.Close())
	return out.Bytes()
}

// with returns a copy in which a file has other content, or with nil is missing.
func (f files) with(name string, content []byte) files {
	changed := maps.Clone(f)
	changed[name] = content
	if content == nil {
		delete(changed, name)
	}
	return changed
}

func zipped(plain []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	must(w.Write(plain))
	must(0, w.Close())
	return out.Bytes()
}

// flipped returns a copy with one bit changed.
func flipped(data []byte) []byte {
	data = bytes.Clone(data)
	data[len(data)/2] ^= 1
	return data
}

func blobName(blob []byte) string { return "blobs/sha256/" + digest.FromBytes(blob).Encoded() }

// A testImage has plain layers, each of which holds one file.
type testImage struct {
	architecture string
	layers       [][]byte
}

func newImage(words ...string) testImage {
	image := testImage{architecture: "amd64"}
	for _, word := range words {
		image.layers = append(image.layers, files{"word": []byte(strings.Repeat(word+"\n", 2000))}.pack())
	}
	return image
}

func (i testImage) on(architecture string) testImage { return testImage{architecture, i.layers} }

func (i testImage) platform() ocispec.Platform {
	return ocispec.Platform{OS: "linux", Architecture: i.architecture}
}

func (i testImage) config() []byte {
	config := ocispec.Image{Platform: i.platform(), Author: "somebody", RootFS: ocispec.RootFS{Type: "layers"}}
	for _, layer := range i.layers {
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, digest.FromBytes(layer))
	}
	return must(json.Marshal(config))
}

func (i testImage) id() string { return digest.FromBytes(i.config()).String() }

func (i testImage) configName() string { return digest.FromBytes(i.config()).Encoded() + ".json" }

// docker returns the files that "docker save" wrote before it took up OCI's layout.
func (i testImage) docker(names ...string) files {
	f := files{i.configName(): i.config()}
	var layers []string
	for n, layer := range i.layers {
		layers = append(layers, string(rune('a'+n))+"/layer.tar")
		f[layers[n]] = layer
	}
	f["manifest.json"] = must(json.Marshal([]struct {
		Config           string
		RepoTags, Layers []string
	}{{i.configName(), names, layers}}))
	return f
}

func (f files) add(mediaType string, blob []byte) ocispec.Descriptor {
	f[blobName(blob)] = blob
	return ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(blob), Size: int64(len(blob))}
}

// addImage returns the descriptor of its manifest.
func (f files) addImage(i testImage) ocispec.Descriptor {
	manifest := ocispec.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2},
		MediaType: ocispec.MediaTypeImageManifest,
		Config:    f.add(ocispec.MediaTypeImageConfig, i.config()),
	}
	for _, layer := range i.layers {
		manifest.Layers = append(manifest.Layers, f.add(ocispec.MediaTypeImageLayerGzip, zipped(layer)))
	}
	return f.add(manifest.MediaType, must(json.Marshal(manifest)))
}

func indexOf(entries ...ocispec.Descriptor) []byte {
	return must(json.Marshal(ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, Manifests: entries}))
}

// layout makes an OCI layout of the blobs.
func (f files) layout(entries ...ocispec.Descriptor) files {
	f[ocispec.ImageLayoutFile] = []byte(`{"imageLayoutVersion": "1.0.0"}`)
	f[ocispec.ImageIndexFile] = indexOf(entries...)
	return f
}

func called(name string, entry ocispec.Descriptor) ocispec.Descriptor {
	entry.Annotations = map[string]string{ocispec.AnnotationRefName: name}
	return entry
}

func (i testImage) oci(name string) files {
	f := files{}
	return f.layout(called(name, f.addImage(i)))
}

// digest is that of its manifest in an OCI archive.
func (i testImage) digest() string { return files{}.addImage(i).Digest.String() }

// multi returns an archive of one index. That lists every architecture, and only the saved ones are there.
func (i testImage) multi(name string, listed []string, saved ...string) files {
	f := files{}
	var entries []ocispec.Descriptor
	for _, architecture := range listed {
		into := files{}
		if slices.Contains(saved, architecture) {
			into = f
		}
		entry := into.addImage(i.on(architecture))
		entry.Platform = new(i.on(architecture).platform())
		entries = append(entries, entry)
	}
	return f.layout(called(name, f.add(ocispec.MediaTypeImageIndex, indexOf(entries...))))
}
