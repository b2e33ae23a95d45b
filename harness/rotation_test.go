package harness_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/cmd/keelson/home"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/services/graph/graphtest"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/pki"
	"github.com/keelson-os/keelson/services/pki/pkistore"
)

// holdings are what a controller knows.
type holdings struct {
	seat  identity.Seat
	roots pki.PKI
}

func (n node) holdings(t *testing.T) holdings {
	seat := must[identity.Seat](t)(identity.SeatFormat.Load(filepath.Join(n.Root, layout.Seat)))
	return holdings{seat, must[pki.PKI](t)(pkistore.Cached(filepath.Join(n.Root, layout.PKICache), seat.Keys()))}
}

// accepted lists the authorities whose certificates get into a.
func (c *cluster) accepted(t *testing.T, roots pki.PKI) (names []pki.Name) {
	as := func(name pki.Name, user string) *tls.Config {
		leaf := must[pki.Leaf](t)(roots[name].Issue(pki.Request{Name: user, Client: true})).TLS()
		return &tls.Config{InsecureSkipVerify: true, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &leaf, nil }}
	}
	if _, err := ledger.NewClient(as(pki.Kubernetes, "keelson:addons"), patience, c.nodes["a"].DialAlias).Call(t.Context(), http.MethodGet, "/api", ""); err == nil {
		names = append(names, pki.Kubernetes)
	}
	request := must[*http.Request](t)(http.NewRequestWithContext(t.Context(), http.MethodGet, "https://apiserver/api", nil))
	request.Header.Set("X-Remote-User", "somebody")
	if response, err := ledger.NewClient(as(pki.FrontProxy, "keelson:front-proxy"), patience, c.nodes["a"].DialAlias).Do(request); err == nil {
		if response.Body.Close(); response.StatusCode == http.StatusOK {
			names = append(names, pki.FrontProxy)
		}
	}
	peer := func(ctx context.Context) (net.Conn, error) {
		return c.network.DialAddress(ctx, netip.AddrPortFrom(c.nodes["a"].Host().Addr(), layout.EtcdPeerPort))
	}
	if _, err := ledger.NewClient(as(pki.Etcd, "member"), patience, peer).Call(t.Context(), http.MethodGet, "/version", ""); err == nil {
		names = append(names, pki.Etcd)
	}
	return names
}

func TestLongEveryRootIsRotated(t *testing.T) {
	c := grown(t)
	c.Run(t, "kubectl", "create", "secret", "generic", "kept", "--from-literal=key=value")
	c.Await(t, "default", "kubectl", "get", "serviceaccount", "default")
	apply(t, c.CLI, c.Run(t, "config", "get")+"labels: {a: b}\n")
	review := `{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": "` + strings.TrimSpace(c.Run(t, "kubectl", "create", "token", "default")) + `"}}`
	authenticate := []string{"kubectl", "create", "--validate=false", "-f", "-", "-o", "jsonpath=[{.status.user.username}]"}
	c.With(review).Shows(t, "[system:serviceaccount:", authenticate...)
	old, certificates, renewing := c.nodes["b"].holdings(t), clitest.Rows[clitest.Certificate](t, c.CLI, "certs", "list"), c.Kubeconfig(t)
	absent, oldSeed := c.AddUser(t, "absent", "reader"), c.Run(t, "tokens", "create", "--name=late")
	if names := c.accepted(t, old.roots); len(names) != 3 {
		t.Fatalf("before the rotation, only %s get in", names)
	}

	c.nodes["w"].Cut()
	c.Refuses(t, "pass --yes", "certs", "rotate")
	c.Run(t, "certs", "rotate", "--yes", "--no-wait")
	c.Await(t, "the rotation is held up by w", "--node", "a", "status")
	c.Refuses(t, "trust-both: held up by w", "certs", "rotate", "--timeout=10s")
	c.Refuses(t, "is still under way", "certs", "rotate", "etcd", "--yes")
	c.nodes["w"].Start()
	// The power fails when a signs with the new roots, and c does not yet.
	awaitFile(t, filepath.Join(c.nodes["a"].Root, layout.Identity), `"step":2`)
	for _, n := range c.nodes {
		n.Cut()
	}
	for _, n := range c.nodes {
		n.Start()
	}
	c.Await(t, "connected", "nodes", "list")
	c.Patience *= 2
	c.Run(t, "certs", "rotate")
	c.AwaitAllReady(t, 4)

	c.CheckReplaced(t, certificates)
	now := c.nodes["c"].holdings(t)
	if stale, fresh := c.accepted(t, old.roots), c.accepted(t, now.roots); len(stale) != 0 || len(fresh) != 3 {
		t.Errorf("of the old authorities %s get in, and of the new %s", stale, fresh)
	}
	if now.seat.OtherKey != nil || now.seat.ClusterKey.ID() == old.seat.ClusterKey.ID() {
		t.Error("the old cluster key is still held")
	}
	c.With(review).Shows(t, "[]", authenticate...)
	c.Shows(t, "dmFsdWU=", "kubectl", "--kubeconfig", renewing, "get", "secret", "kept", "-o", "yaml")
	c.Shows(t, "# revision 1", "config", "get", "--revision=1")
	graphtest.Eventually(t, patience, func() error {
		text, err := c.Try(t.Context(), "kubectl", "-n", "kube-system", "get", "configmap", "extension-apiserver-authentication", "-o", "jsonpath={.data.requestheader-client-ca-file}")
		if err == nil && text != string(now.roots[pki.FrontProxy].Bundle()) {
			err = fmt.Errorf("aggregated APIs trust %s", text)
		}
		return err
	})
	// One who was away throughout still gets in, and from then on trusts only the new authority.
	absent.Run(t, "nodes", "list")
	if pinned := must[home.Cluster](t)(home.Home(absent.Home).Cluster()).Authorities; pinned != string(now.roots[pki.Node].Bundle()) {
		t.Errorf("the home trusts %s", pinned)
	}
	late := c.machine(oldSeed)
	late.Start()
	late.awaitConsole(t, "cannot join")
	c.plant(late, c.Run(t, "tokens", "create", "--name=late", "--roles=controller"))
	c.AwaitAllReady(t, 5)
	if out, err := c.Command(t.Context(), "nodes", "remove", "late", "--yes", "--force").CombinedOutput(); !strings.Contains(string(out), "keelson certs rotate") {
		t.Errorf("removing a controller printed %s: %v", out, err)
	}
}
