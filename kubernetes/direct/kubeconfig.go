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
	providerName = "keelson-direct"
	leafSetting  = "leaf"
	// rereadAfter is how soon a renewed certificate is noticed.
	rereadAfter = time.Minute
)

// Register makes the kubeconfigs of [Kubeconfig] lead to s. An "auth provider" is
// the one way into the transports of clients that upstream builds for itself.
func (s *Server) Register() error {
	return rest.RegisterAuthProviderPlugin(
		providerName,
		func(_ string, settings map[string]string, _ rest.AuthProviderConfigPersister) (rest.AuthProvider, error) {
			return &provider{server: s, path: settings[leafSetting]}, nil
		},
	)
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
			Config: map[string]string{leafSetting: user.ClientCertificate},
		}
		// Or client-go would prepare, and keep reloading, TLS that is never used.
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

	mu   sync.Mutex
	leaf *x509.Certificate
	read time.Time
}

func (p *provider) Login() error { return nil }

func (p *provider) WrapTransport(http.RoundTripper) http.RoundTripper {
	return transport{p.server, p.certificate}
}

// certificate checks that the holder has the key, which a handshake would prove.
func (p *provider) certificate() (*x509.Certificate, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leaf == nil || time.Since(p.read) > rereadAfter {
		pair, err := tls.LoadX509KeyPair(p.path, p.path)
		if err != nil {
			return nil, err
		}
		p.leaf, p.read = pair.Leaf, time.Now()
	}
	return p.leaf, nil
}
