package namespaces

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/cluster/castore"
	"github.com/keelson-os/keelson/services/node/identity"
)

// holdings are what a controller knows.
type holdings struct {
	controllerSecrets identity.ControllerSecrets
	cas               pki.PKI
}

func (n node) holdings(t *testing.T) holdings {
	controllerSecrets := must[identity.ControllerSecrets](t)(
		identity.ControllerSecretsFormat.Load(n.stored(layout.ControllerSecrets)),
	)
	return holdings{
		controllerSecrets,
		must[pki.PKI](t)(castore.Cached(n.stored(layout.PKICache), controllerSecrets.Keys())),
	}
}

// accepted lists the CAs whose certificates get into a.
func (c *cluster) accepted(t *testing.T, cas pki.PKI) (names []pki.Name) {
	a := c.nodes["a"]
	as := func(name pki.Name, user string, dial func(context.Context) (net.Conn, error)) *ledger.Client {
		certificate := must[pki.Certificate](t)(cas[name].Issue(pki.Request{Name: user, Client: true})).TLS()
		present := func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificate, nil }
		return ledger.NewClient(&tls.Config{InsecureSkipVerify: true, GetClientCertificate: present}, patience, dial)
	}
	_, err := as(pki.Kubernetes, "keelson:addons", a.dialAlias).Call(t.Context(), http.MethodGet, "/api", "")
	if err == nil {
		names = append(names, pki.Kubernetes)
	}
	const url = "https://apiserver/api"
	request := must[*http.Request](t)(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil))
	request.Header.Set("X-Remote-User", "somebody")
	if response, err := as(pki.FrontProxy, "keelson:front-proxy", a.dialAlias).Do(request); err == nil {
		response.Body.Close()
		if response.StatusCode == http.StatusOK {
			names = append(names, pki.FrontProxy)
		}
	}
	peer := func(ctx context.Context) (net.Conn, error) { // the port is open only to controllers
		return c.nodes["b"].Inside().Dial(ctx, netip.AddrPortFrom(a.Host.Addr(), layout.EtcdPeerPort).String())
	}
	if _, err := as(pki.Etcd, "member", peer).Call(t.Context(), http.MethodGet, "/version", ""); err == nil {
		names = append(names, pki.Etcd)
	}
	return names
}

func TestLongEveryCAIsRotated(t *testing.T) {
	if !apart(t) {
		return
	}
	c := grown(t)
	c.Run(t, "kubectl", "create", "secret", "generic", "kept", "--from-literal=key=value")
	awaitSuccess(t, c.CLI, "kubectl", "get", "serviceaccount", "default")
	apply(t, c.CLI, c.Run(t, "config", "get")+"labels: {a: b}\n")
	token := strings.TrimSpace(c.Run(t, "kubectl", "create", "token", "default"))
	rig.Equal(t, "the token's user", c.reviewToken(t, "a", token), "system:serviceaccount:default:default")
	old, renewing := c.nodes["b"].holdings(t), c.Kubeconfig(t)
	certificates := clitest.Rows[clitest.Certificate](t, c.CLI, "certs", "list")
	absent, oldSeed := c.AddUser(t, "absent", "reader"), c.Run(t, "tokens", "create", "--name=late")
	if names := c.accepted(t, old.cas); len(names) != 3 {
		t.Fatalf("before the rotation, only %s get in", names)
	}

	c.nodes["w"].Off(t)
	c.Refuses(t, "pass --yes", "certs", "rotate")
	c.Run(t, "certs", "rotate", "--yes", "--no-wait")
	c.Await(t, "the rotation is held up by w", "--node", "a", "status")
	c.Refuses(t, "trust-both: held up by w", "certs", "rotate", "--timeout=10s")
	c.Refuses(t, "is still under way", "certs", "rotate", "etcd", "--yes")
	c.nodes["w"].On(t)
	// The power fails when a signs with the new CAs, and c does not yet.
	awaitFile(t, c.nodes["a"].stored(layout.Identity), `"step":2`)
	c.cutAll(t)
	for _, n := range c.nodes {
		n.On(t)
	}
	for name := range c.nodes {
		c.AwaitMember(t, name, "connected")
	}
	c.Patience = rotationPatience
	c.Run(t, "certs", "rotate")
	c.AwaitAllReady(t, 4)

	c.CheckReplaced(t, certificates)
	now := c.nodes["c"].holdings(t)
	if stale, fresh := c.accepted(t, old.cas), c.accepted(t, now.cas); len(stale) != 0 || len(fresh) != 3 {
		t.Errorf("of the old CAs %s get in, and of the new %s", stale, fresh)
	}
	if now.controllerSecrets.OtherKey != nil ||
		now.controllerSecrets.ClusterKey.ID() == old.controllerSecrets.ClusterKey.ID() {
		t.Error("the old cluster key is still held")
	}
	rig.Equal(t, "the old token's user", c.reviewToken(t, "a", token), "")
	c.Shows(t, "dmFsdWU=", "kubectl", "--kubeconfig", renewing, "get", "secret", "kept", "-o", "yaml")
	c.Shows(t, "# revision 1", "config", "get", "--revision=1")
	// This is whom aggregated APIs trust.
	c.AwaitJSONPath(t, strings.TrimSpace(string(now.cas[pki.FrontProxy].Bundle())),
		"{.data.requestheader-client-ca-file}", "-n", "kube-system", "configmap", "extension-apiserver-authentication")
	// One who was away throughout still gets in, and from then on trusts only the new CA.
	absent.Run(t, "nodes", "list")
	pinned := must[state.Cluster](t)(state.Home(absent.Home).Cluster()).CAs
	if pinned != string(now.cas[pki.Node].Bundle()) {
		t.Errorf("the home trusts %s", pinned)
	}
	late := c.machine(t, oldSeed)
	late.On(t)
	late.AwaitConsole(t, "cannot join")
	late.Plant(t, c.Run(t, "tokens", "create", "--name=late", "--roles=controller"))
	late.On(t)
	c.AwaitAllReady(t, 5)
	out, err := c.Command(t.Context(), "nodes", "remove", "late", "--yes", "--force").CombinedOutput()
	if err != nil || !strings.Contains(string(out), "keelson certs rotate") {
		t.Errorf("removing a controller printed %s: %v", out, err)
	}
}
