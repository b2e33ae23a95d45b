package rig

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/keelson-os/keelson/cli/localcluster/lan"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/image/container"
	"github.com/keelson-os/keelson/image/debian"
)

// Registry is the host in the names of the images that [Serve] offers.
const Registry = "registry." + lan.Domain

// Debian returns the directory in which a package is unpacked.
func Debian(t testing.TB, name string) string { return DebianTree(t, name).Dir }

// DebianTree unpacks packages, with their libraries.
func DebianTree(t testing.TB, names ...string) *debian.Tree {
	t.Helper()
	tree, _, err := debian.Fetch(t.Context(), Out("cache"), names[0], debian.Request{Required: names}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return tree
}

// Build builds another system's image, from the Debian packages that "make build" has fetched.
func Build(t testing.TB, b builder.Builder) {
	t.Helper()
	debs := filepath.Join(b.Cache, "debs")
	check(t, os.MkdirAll(b.Cache, 0o755))
	check(t, os.RemoveAll(debs))
	check(t, os.Symlink(Out("cache/debs"), debs))
	check(t, b.Image(t.Context()))
}

// Busybox returns an image of Debian's static busybox.
func Busybox(t testing.TB) container.Spec {
	t.Helper()
	spec := container.Spec{
		Programs: map[string][]byte{
			"bin/busybox": read(t, filepath.Join(Debian(t, "busybox-static"), "usr/bin/busybox")),
		},
		Links:  map[string]string{},
		Config: v1.Config{Env: []string{"PATH=/bin"}},
	}
	const applets = "sh cat sleep tar tail test grep kill wget unshare ls nc sync httpd ping yes head cp mv mkdir " +
		"nslookup timeout hostname mount echo date dd fallocate find rm wc"
	for applet := range strings.FieldsSeq(applets) {
		spec.Links["bin/"+applet] = "busybox"
	}
	return spec
}

// WithEscape adds to an image the program /escape, which tries to take a directory out of its quota.
func WithEscape(t testing.TB, spec container.Spec) container.Spec {
	t.Helper()
	spec.Programs["escape"] = Program(t, "github.com/keelson-os/keelson/qemu-tests/testdata/escape").Programs["escape"]
	return spec
}

// NoEscape is what that program prints when it has failed.
const NoEscape = `reading refused: false
another project refused: true
another project, with high bits refused: true
no inheritance refused: true`

// Agnhost returns an image of upstream's test program, built from the Kubernetes module.
func Agnhost(t testing.TB) container.Spec { return Program(t, "k8s.io/kubernetes/test/images/agnhost") }

// Caller returns an image of a program that keeps calling the apiserver.
func Caller(t testing.TB) container.Spec {
	return Program(t, "github.com/keelson-os/keelson/qemu-tests/testdata/caller")
}

// Program returns an image that runs a Go package.
func Program(t testing.TB, path string) container.Spec {
	t.Helper()
	name := filepath.Base(path)
	if _, err := builder.Go(t.Context(), nil, "build", "-ldflags=-s -w", "-o", Out("cache/"+name), path); err != nil {
		t.Fatal(err)
	}
	return container.Spec{
		Programs: map[string][]byte{name: read(t, Out("cache/"+name))},
		Config:   v1.Config{Entrypoint: []string{"/" + name}},
	}
}

func read(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// Archive writes an image to a file that "keelson images import" takes.
func Archive(t testing.TB, spec container.Spec, reference string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "image.tar")
	data, err := spec.Archive(reference)
	check(t, err)
	check(t, os.WriteFile(path, data, 0o644))
	return path
}

// Listen opens a TCP port of the gateway, until the test ends, on the network of the local cluster in a home.
func Listen(t testing.TB, home string, port int) net.Listener {
	t.Helper()
	dir, err := os.Open(filepath.Join(home, "local", "gateway"))
	if err != nil {
		t.Fatal(err)
	}
	listener, err := new(
		net.ListenConfig,
	).Listen(t.Context(), "unix", fmt.Sprintf("/proc/self/fd/%d/%d.sock", dir.Fd(), port))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close(); dir.Close() })
	return listener
}

// Handle serves HTTP at a listener until the test ends, or stop is called.
func Handle(t testing.TB, listener net.Listener, handler http.Handler) (stop func()) {
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }() // until it is closed
	stop = func() { server.Close() }
	t.Cleanup(stop)
	return stop
}

// NewRegistry returns one that holds one image, under names such as "agnhost:1".
func NewRegistry(t testing.TB, spec container.Spec, references ...string) http.Handler {
	t.Helper()
	content, err := spec.Image()
	check(t, err)
	images := map[string]v1.Image{}
	for _, reference := range references {
		images[reference] = content
	}
	return RegistryOf(t, images)
}

// RegistryOf returns one that holds several images.
func RegistryOf(t testing.TB, images map[string]v1.Image) http.Handler {
	t.Helper()
	handler := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	back := httptest.NewServer(handler)
	defer back.Close()
	for reference, content := range images {
		tag, err := name.NewTag(back.Listener.Addr().String() + "/" + reference)
		check(t, err)
		check(t, remote.Write(tag, content, remote.WithContext(t.Context())))
	}
	return handler
}

// Serve runs such a registry as the mirror of [Registry].
func Serve(t testing.TB, home string, spec container.Spec, reference string) {
	t.Helper()
	Handle(t, Listen(t, home, 5000), NewRegistry(t, spec, reference))
}
