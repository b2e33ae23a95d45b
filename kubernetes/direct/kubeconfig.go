package direct

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/keelson-os/keelson/base/atomicfile"
)

const (
	providerName       = "keelson-direct"
	certificateSetting = "leaf"
	// rereadAfter is how soon a renewed certificate is noticed.
	rereadAfter = time.Minute
)

// Register makes the kubeconfigs of [Kubeconfig] lead to s. An "auth provider" is
// the one way into the transports of clients that upstream builds for itself.
func (s *Server) Register() error {
	build := func(_ string, settings map[string]string, _ rest.AuthProviderConfigPersister) (rest.AuthProvider, error) {
		return &provider{server: s, path: settings[certificateSetting]}, nil
	}
	return rest.RegisterAuthProviderPlugin(providerName, build)
}

// Kubeconfig writes a copy of a kubeconfig whose clients go direct, under the same identity.
func Kubeconfig(from, to string) error {
	config, err := clientcmd.LoadFromFile(from)
	if err != nil {
		return err
	}
	for _, user := range config.AuthInfos {
		user.AuthProvider = &api.AuthProviderConfig{
			Name:   providerName,
			Config: map[string]string{certificateSetting: user.ClientCertificate},
		}
		// Otherwise client-go would prepare, and keep reloading, TLS that is never used.
		user.ClientCertificate, user.ClientKey = "", ""
	}
	text, err := clientcmd.Write(*config)
	if err != nil {
		return err
	}
	return atomicfile.WriteFile(to, text, 0o600)
}

type provider struct {
	server *Server
	path   string

	mu     sync.Mutex
	cached *x509.Certificate
	readAt time.Time
}

func (p *provider) Login() error { return nil }

func (p *provider) WrapTransport(http.RoundTripper) http.RoundTripper {
	return transport{p.server, p.certificate}
}

// certificate returns the client's certificate. It checks that the file also has the key, as a handshake would.
func (p *provider) certificate() (*x509.Certificate, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cached == nil || time.Since(p.readAt) > rereadAfter {
		pair, err := tls.LoadX509KeyPair(p.path, p.path)
		if err != nil {
			return nil, err
		}
		p.cached, p.readAt = pair.Leaf, time.Now()
	}
	return p.cached, nil
}
