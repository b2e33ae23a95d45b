package namespaces

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"testing"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A guardedServer is one of a node's, with a client that it must let in.
type guardedServer struct {
	name string
	// ca is the name of the CA that signs its clients.
	ca      pki.Name
	insider tls.Certificate
	// knock returns nil only if the caller is served.
	knock func(*tls.Config) error
}

func (n *podHost) strangersGetNothing(t *testing.T) {
	for _, server := range n.guardedServers(t) {
		// Another cluster's client has the same names, from a CA of the same name.
		subject := server.insider.Leaf.Subject
		ca := rig.Must[*pki.CA](t)(pki.NewCA(string(server.ca)))
		request := pki.Request{Name: subject.CommonName, Groups: subject.Organization, Client: true}
		foreign := rig.Must[pki.Certificate](t)(ca.Issue(request))
		callers := map[string]tls.Certificate{
			"an insider":      server.insider,
			"nobody":          {},
			"another cluster": foreign.TLS(),
		}
		for who, certificate := range callers {
			err := server.knock(rig.Presenting(certificate))
			if served := err == nil; served != (who == "an insider") {
				t.Errorf("%s, called by %s: served: %v; error: %v", server.name, who, served, err)
			}
		}
	}
}

func (n *podHost) guardedServers(t *testing.T) []guardedServer {
	t.Helper()
	ctx, node, key := t.Context(), n.Inside(t, rig.Node), rig.Must[tls.Certificate](t)
	memberFile := node.Path(layout.EtcdCredentials + "/member.pem")
	owner := key(state.Home(n.Home).Admin())
	member := key(tls.LoadX509KeyPair(memberFile, memberFile))
	admin := *rig.Must[*tls.Certificate](t)(n.Credential(t).GetClientCertificate(nil))

	// These are called from the node itself, where the firewall does not stand in the way.
	kubelet := n.exposeLoopback(t, layout.KubeletPort)
	etcd := n.exposeLoopback(t, layout.EtcdClientPort)
	etcdPeer := n.exposeLoopback(t, layout.EtcdPeerPort)
	https := func(address, path string) func(*tls.Config) error {
		return func(c *tls.Config) error { return rig.AskHTTPS(ctx, c, address, path) }
	}
	return []guardedServer{
		{
			"node API",
			pki.Node,
			owner,
			func(c *tls.Config) error { return rig.AskStatus(ctx, c, node.NodeAPI.String()) },
		},
		{"apiserver", pki.Kubernetes, admin, https(node.Kubernetes.String(), "/version")},
		{"kubelet", pki.Kubernetes, admin, https(kubelet, "/healthz")},
		{"scheduler", pki.Kubernetes, admin, https(n.exposeLoopback(t, layout.SchedulerPort), "/metrics")},
		{"controllers", pki.Kubernetes, admin, https(n.exposeLoopback(t, layout.ControllerManagerPort), "/metrics")},
		{"etcd", pki.Etcd, member, func(c *tls.Config) error { return rig.AskEtcd(ctx, c, etcd) }},
		{"etcd's peer port", pki.Etcd, member, https(etcdPeer, "/version")},
	}
}

// exposeLoopback returns an address of the host that leads to a port at the node's own loopback address.
func (n *podHost) exposeLoopback(t *testing.T, port int) string {
	t.Helper()
	node := n.Inside(t, rig.Node)
	listener := rig.Must[net.Listener](t)(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	go rig.Forward(t.Context(), listener, func(ctx context.Context) (net.Conn, error) {
		return node.Dial(ctx, fmt.Sprint("127.0.0.1:", port))
	})
	return listener.Addr().String()
}
