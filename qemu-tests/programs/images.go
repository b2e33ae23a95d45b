// Package programs makes container images of other projects' programs, under the names that their manifests use.
//
// The programs come from Debian, from conda-forge, or from the Go modules that the go.mod files below this directory
// pin. Manifests and charts are read from those modules, so none is kept here.
package programs

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/keelson-os/keelson/image/container"
	"github.com/keelson-os/keelson/image/debian"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// Images are by their full names, such as "docker.io/library/nginx:1".
type Images map[string]v1.Image

// Mirrors is the part of a configuration with which nodes pull from [Serve].
const Mirrors = `registries: {"*": {mirrors: ["http://` + rig.Registry + `:5000"]}}` + "\n"

// Serve offers images to a cluster that is up, until the test ends or stop is called.
func Serve(t testing.TB, c rig.Cluster, sets ...Images) (stop func()) {
	t.Helper()
	byPath := Images{}
	for _, set := range sets {
		for reference, image := range set {
			_, path, _ := strings.Cut(reference, "/")
			byPath[path] = image
		}
	}
	registry := rig.RegistryOf(t, byPath)
	return rig.Handle(t, rig.Listen(t, c.Home, 5000), registry)
}

// Image returns one of a shell with its tools, and of a layer for each set of files.
func Image(t testing.TB, config v1.Config, sets ...container.Files) v1.Image {
	t.Helper()
	config.Env = append([]string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin"}, config.Env...)
	layers := []v1.Layer{rig.Must[v1.Layer](t)(baseFiles(t).Layer())}
	for _, files := range sets {
		layers = append(layers, rig.Must[v1.Layer](t)(files.Layer()))
	}
	return rig.Must[v1.Image](t)(container.Stack(config, layers...))
}

func baseFiles(t testing.TB) container.Files {
	t.Helper()
	busybox := rig.Busybox(t)
	files := container.Files{
		"usr/bin/busybox": container.Regular(0o755, busybox.Programs["bin/busybox"]),
		"tmp":             container.Dir(0o1777),
		"etc/passwd":      text("root:x:0:0::/:/bin/sh\npostgres:x:999:999::/:/bin/sh\nnobody:x:65534:65534::/:\n"),
		"etc/group":       text("root:x:0:\npostgres:x:999:\nnogroup:x:65534:\n"),
	}
	for applet, target := range busybox.Links {
		files["usr/"+applet] = container.Link(target)
	}
	for _, dir := range []string{"bin", "sbin", "lib", "lib64"} {
		files[dir], files["usr/"+dir] = container.Link("usr/"+dir), container.Dir(0o755)
	}
	return files
}

// unneeded matches manuals and translations, and the compiler that PostgreSQL loads only for dear queries.
var unneeded = regexp.MustCompile(`^usr/share/(doc|man|locale)/|/gconv/|/bitcode/|/libLLVM|/libz3`)

// Debian returns the files of packages and of their libraries. The name is that of their directory in the cache.
func Debian(t testing.TB, name string, request debian.Request) container.Files {
	t.Helper()
	tree, _, err := debian.Fetch(t.Context(), rig.Out("cache"), "programs/debian/"+name, request, nil)
	if err != nil {
		t.Fatal(err)
	}
	files := container.Files{}
	for path := range tree.Owners {
		if unneeded.MatchString(path) {
			continue
		}
		from := filepath.Join(tree.Dir, path)
		info := rig.Must[fs.FileInfo](t)(os.Lstat(from))
		if info.Mode()&fs.ModeSymlink != 0 {
			files[path] = container.Link(rig.Must[string](t)(os.Readlink(from)))
		} else {
			files[path] = container.Regular(int64(info.Mode().Perm()), read(t, from))
		}
	}
	return files
}

func text(content string) container.File { return container.Regular(0o644, []byte(content)) }

func executable(t testing.TB, path string) container.File {
	t.Helper()
	return container.Regular(0o755, read(t, path))
}

func read(t testing.TB, path string) []byte {
	t.Helper()
	return rig.Must[[]byte](t)(os.ReadFile(path))
}
