//go:build qemu

package qemutests

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"k8s.io/client-go/tools/clientcmd"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cmd/keelson/home"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/services/pki"
)

// A door is a server, with a client that it must let in.
type door struct {
	name string
	// authority is the name of the authority that signs its clients.
	authority pki.Name
	insider   tls.Certificate
	// knock returns nil only if the caller is served.
	knock func(*testing.T, *tls.Config) error
}

func (n *node) strangersGetNothing(t *testing.T) {
	for _, d := range n.doors(t) {
		// Another cluster's client has the same names, from an authority of the same name.
		subject := d.insider.Leaf.Subject
		authority, err := pki.NewAuthority(string(d.authority))
		if err != nil {
			t.Fatal(err)
		}
		foreign, err := authority.Issue(pki.Request{Name: subject.CommonName, Groups: subject.Organization, Client: true})
		if err != nil {
			t.Fatal(err)
		}
		for who, certificate := range map[string]tls.Certificate{"an insider": d.insider, "nobody": {}, "another cluster": foreign.TLS()} {
			t.Run(d.name+"/"+who, func(t *testing.T) {
				err := d.knock(t, presenting(certificate))
				if served := err == nil; served != (who == "an insider") {
					t.Errorf("served: %v; error: %v", served, err)
				}
			})
		}
	}
}

// presenting sends a certificate whichever authorities the server asks for.
func presenting(key tls.Certificate) *tls.Config {
	return &tls.Config{InsecureSkipVerify: true, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &key, nil }}
}

func (n *node) doors(t *testing.T) []door {
	t.Helper()
	kubeconfig, err := clientcmd.BuildConfigFromFlags("", n.kubeconfig)
	if err != nil {
		t.Fatal(err)
	}
	memberPEM := []byte(n.shell(t, "probe", "cat /proc/1/root"+layout.EtcdCredentials+"/member.pem"))
	owner, err1 := home.Home(n.Home).Admin()
	admin, err2 := tls.X509KeyPair(kubeconfig.CertData, kubeconfig.KeyData)
	member, err3 := tls.X509KeyPair(memberPEM, memberPEM)
	if err := errors.Join(err1, err2, err3); err != nil {
		t.Fatal(err)
	}
	machine := n.Machine(t)
	inside := func(port int, path string) func(*testing.T, *tls.Config) error {
		return func(t *testing.T, c *tls.Config) error { return fetch(t, c, n.forward(t, "probe", port), path) }
	}
	return []door{
		{"node API", pki.Node, owner, func(t *testing.T, c *tls.Config) error { return askStatus(t, c, machine.NodeAPI.String()) }},
		{"apiserver", pki.Kubernetes, admin, func(t *testing.T, c *tls.Config) error { return fetch(t, c, machine.Kubernetes.String(), "/version") }},
		{"kubelet", pki.Kubernetes, admin, inside(layout.KubeletPort, "/healthz")},
		{"etcd", pki.Etcd, member, func(t *testing.T, c *tls.Config) error {
			return askEtcd(t, c, n.forward(t, "probe", layout.EtcdClientPort))
		}},
		{"etcd's peer port", pki.Etcd, member, inside(layout.EtcdPeerPort, "/version")},
	}
}

func fetch(t *testing.T, config *tls.Config, address, path string) error {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+address+path, nil)
	if err != nil {
		t.Fatal(err)
	}
	response, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	if response.Body.Close(); response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", path, response.Status)
	}
	return nil
}

func askStatus(t *testing.T, config *tls.Config, address string) error {
	_, err := nodev1.NewNodeClient(dial(t, config, address)).Status(t.Context(), &nodev1.StatusRequest{})
	return err
}

func askEtcd(t *testing.T, config *tls.Config, address string) error {
	_, err := etcdserverpb.NewKVClient(dial(t, config, address)).Range(t.Context(), &etcdserverpb.RangeRequest{Key: []byte("/keelson/pki/node")})
	return err
}

func dial(t *testing.T, config *tls.Config, address string) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithNoProxy())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}
