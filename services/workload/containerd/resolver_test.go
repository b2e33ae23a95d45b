package containerd

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	dockerconfig "github.com/containerd/containerd/v2/core/remotes/docker/config"

	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// A registryServer stands for every host, over TLS. It holds no image, and notes what it is asked for.
type registryServer struct {
	*httptest.Server
	ca    string
	mu    sync.Mutex
	asked []string
}

func newRegistryServer(t *testing.T) *registryServer {
	leaf := must(pki.SelfSigned(pki.Request{Name: "registry", Hosts: []string{"hub.test", "own.test", "mirror.test"}}))
	pem := must(leaf.PEM())
	s := &registryServer{ca: string(pki.CertificatesPEM(leaf.Certificate))}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		user, _, _ := r.BasicAuth()
		s.asked = append(s.asked, strings.TrimSpace(r.Host+strings.TrimSuffix(r.URL.Path, "/app/manifests/1")+" "+user))
		http.NotFound(w, r)
	}))
	s.TLS = &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(pem, pem))}}
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

// resolve has containerd's own resolver look for an image, with the files in dir.
func (s *registryServer) resolve(t *testing.T, dir, image string) {
	hosts := dockerconfig.ConfigureHosts(t.Context(), dockerconfig.HostOptions{
		HostDir: dockerconfig.HostDirFromRoot(dir),
		UpdateClient: func(client *http.Client) error {
			transport := client.Transport.(*http.Transport)
			transport.Proxy = nil
			transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, s.Listener.Addr().String())
			}
			return nil
		},
	})
	if _, _, err := docker.NewResolver(docker.ResolverOptions{Hosts: hosts}).Resolve(t.Context(), image); err == nil {
		t.Error("an image was found")
	}
}

func TestWhomContainerdAsksForAnImage(t *testing.T) {
	const forAll = `"*": {"mirrors": ["https://mirror.test"], "authorities": CA}`
	mirrored := func(path string) string {
		return `"hub.test": {"mirrors": ["https://mirror.test` + path + `"], "authorities": CA}`
	}
	for _, c := range []struct{ name, registries, want string }{
		{"a mirror", mirrored(""), "mirror.test/v2, hub.test/v2"},
		{"a mirror's prefix", mirrored("/cache"), "mirror.test/cache/v2, hub.test/v2"},
		{"a prefix with v2 inside", mirrored("/api/v2/cache"), "mirror.test/api/v2/cache/v2, hub.test/v2"},
		{"a mirror's API", mirrored("/v2/"), "mirror.test/v2, hub.test/v2"},
		{"a mirror's project", mirrored("/v2/hub"), "mirror.test/v2/hub, hub.test/v2"},
		{"a project with a slash", mirrored("/v2/hub/"), "mirror.test/v2/hub, hub.test/v2"},
		{"a mirror named twice", mirrored(`", "https://mirror.test`), "mirror.test/v2, hub.test/v2"},
		{"a mirror for all", forAll, "mirror.test/v2, hub.test/v2"},
		{"with a login", forAll + `, "hub.test": {"username": "me"}`, "mirror.test/v2, hub.test/v2 me"},
		{"with the mirror's login", forAll + `, "mirror.test": {"username": "me"}`, "mirror.test/v2 me, hub.test/v2"},
		{"its own mirror", forAll + `, "hub.test": {"mirrors": ["https://own.test"]}`, "own.test/v2, hub.test/v2"},
		{"no mirror", forAll + `, "hub.test": {"mirrors": []}`, "hub.test/v2"},
		{"an unknown CA", `"hub.test": {"insecureSkipVerify": false}`, ""},
		{"another host unverified", `"own.test": {"insecureSkipVerify": true}`, ""},
		{
			"the registry unverified",
			`"hub.test": {"mirrors": ["https://mirror.test"], "insecureSkipVerify": true}`, "hub.test/v2",
		},
		{
			"the mirror unverified",
			`"*": {"mirrors": ["https://mirror.test"]}, "mirror.test": {"insecureSkipVerify": true}`, "mirror.test/v2",
		},
		{
			"the mirror's own CA",
			`"*": {"mirrors": ["https://mirror.test"]}, "mirror.test": {"authorities": CA}`, "mirror.test/v2",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			server, dir := newRegistryServer(t), t.TempDir()
			var registries nodeconfig.Registries
			text := strings.ReplaceAll(c.registries, "CA", fmt.Sprintf("%q", server.ca))
			check(t, json.Unmarshal([]byte("{"+text+"}"), &registries))
			check(t, writeRegistries(dir, registries))
			server.resolve(t, dir, "hub.test/app:1")
			server.Close() // which waits for its handlers
			if got := strings.Join(slices.Compact(server.asked), ", "); got != c.want {
				t.Errorf("it asked %q, not %q", got, c.want)
			}
		})
	}
}
