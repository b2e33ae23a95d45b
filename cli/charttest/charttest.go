// Package charttest writes Helm charts for tests, and serves them on loopback.
package charttest

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/pem"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Files are the texts of files, by their paths.
type Files map[string]string

// Write writes the files below dir.
func (f Files) Write(t testing.TB, dir string) {
	t.Helper()
	for path, text := range f {
		path = filepath.Join(dir, path)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(text), 0o644))
	}
}

// Archive returns the files as "helm package" packs them.
func (f Files) Archive(t testing.TB) []byte {
	t.Helper()
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	archive := tar.NewWriter(zipped)
	for _, path := range slices.Sorted(maps.Keys(f)) {
		must(t, archive.WriteHeader(&tar.Header{Name: "chart/" + path, Mode: 0o644, Size: int64(len(f[path]))}))
		_, err := io.WriteString(archive, f[path])
		must(t, err)
	}
	must(t, archive.Close())
	must(t, zipped.Close())
	return out.Bytes()
}

// A Server is an OCI registry and a web server, over HTTPS.
type Server struct {
	*httptest.Server
	// Mux takes the handlers for all but the registry.
	Mux *http.ServeMux
}

// NewServer starts a server that stops with the test.
func NewServer(t testing.TB) Server {
	mux, silent := http.NewServeMux(), log.New(io.Discard, "", 0)
	mux.Handle("/v2/", registry.New(registry.Logger(silent)))
	server := httptest.NewUnstartedServer(mux)
	server.Config.ErrorLog = silent
	server.StartTLS()
	t.Cleanup(server.Close)
	return Server{Server: server, Mux: mux}
}

// Serve serves a file, and returns its address.
func (s Server) Serve(path string, content []byte) string {
	s.Mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content) })
	return s.URL + path
}

// Push stores an archive as "helm push" does, and returns the chart's address without the tag.
func (s Server) Push(t testing.TB, repository, tag string, archive []byte) string {
	t.Helper()
	image := mutate.ConfigMediaType(
		mutate.MediaType(empty.Image, types.OCIManifestSchema1), "application/vnd.cncf.helm.config.v1+json")
	layer := static.NewLayer(archive, "application/vnd.cncf.helm.chart.content.v1.tar+gzip")
	image, err := mutate.AppendLayers(image, layer)
	must(t, err)
	address := strings.TrimPrefix(s.URL, "https://") + "/" + repository
	reference, err := name.ParseReference(address + ":" + tag)
	must(t, err)
	must(t, remote.Write(reference, image, remote.WithTransport(s.Client().Transport)))
	return "oci://" + address
}

// CertificateFile writes the server's certificate, for SSL_CERT_FILE, and returns the path.
func (s Server) CertificateFile(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw}), 0o644))
	return path
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
