package peerapi

import (
	"context"
	"crypto/x509"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func fails(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("want %q, got %v", want, err)
	}
}

type controller struct {
	*Server
	etcd    *clientv3.Client
	address netip.AddrPort
}

func startController(t testing.TB, changes ...func(*Backend, *membership.Cache)) controller {
	s := seed.Seed{
		Name:    "controller",
		Cluster: config.Cluster{Kubernetes: config.Kubernetes{PodCIDRs: []string{"10.0.0.0/12"}}},
	}
	s.Cluster.SetDefaults()
	id, secrets, err := identity.Bootstrap(s)
	if err != nil {
		t.Fatal(err)
	}
	key, etcd := must(pki.ParseCertificate(id.Credential)), etcdtest.Alone(t).Dial()
	cache := membership.NewCache(id.Name, key, membership.FirstList(id, key))
	backend := Backend{
		ControllerSecrets: &identity.ControllerSecrets{Secrets: secrets},
		Store:             membership.NewStore(etcd, cache, secrets, id.Cluster),
		PKI:               pki.PKI{pki.Kubernetes: must(pki.NewCA("kubernetes"))},
		Config:            must(configrollout.Open(t.Context(), etcd, cache, secrets.Keys(), s.File())),
		Names:             nodeconfig.Names{CertificateLifetime: time.Hour},
	}
	for _, change := range changes {
		change(&backend, cache)
	}
	server := &Server{Node: must(NewNode(id, cache, "boot")), Backend: func() Backend { return backend }}
	listener := must(server.Listen(t.Context(), "127.0.0.1:0"))
	c := controller{server, etcd, netip.MustParseAddrPort(listener.Addr().String())}
	cache.SetEndpoint(membership.Endpoint{Address: c.address.Addr()})
	if err := backend.Store.Open(t.Context()); err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(t.Context(), listener) })
	t.Cleanup(serving.Wait)
	return c
}

func (c controller) token(t testing.TB, uses int) token.Token {
	roles := []string{config.Worker}
	made, secret, err := c.Backend().Store.CreateToken(t.Context(), membership.TokenRequest{
		Creator: membership.OwnerID, Roles: roles, TTL: time.Hour, Uses: uses,
	})
	if err != nil {
		t.Fatal(err)
	}
	return token.Token{ID: made.ID, Secret: secret, Authority: token.Hash(c.trust.Load().Certificate)}
}

func joinAs(ctx context.Context, controller netip.AddrPort, text, name string, address netip.Addr) (*Node, error) {
	key := must(pki.SelfSigned(identity.Request(name)))
	applicant := identity.Identity{Name: name, Credential: must(key.PEM())}
	a, err := Join(ctx, controller.String(), text, applicant, Machine{})
	if err != nil {
		return nil, err
	}
	n := must(NewNode(a.Identity, membership.NewCache(name, key, a.MemberList), "boot"))
	n.Port = controller.Port()
	n.MemberCache.SetEndpoint(membership.Endpoint{Address: address})
	return n, nil
}

func (c controller) call(t *testing.T, n *Node, r request) (reply, error) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r.Records = recordsToPassOn(n.MemberCache.View(), n.MemberCache.View().Whole().Records)
	_, answer, err := n.open(ctx, c.address.Addr(), nil, r)
	return answer, err
}

func TestEachSideOfAJoinChecksTheOther(t *testing.T) {
	ours, theirs := startController(t), startController(t)
	join := func(text token.Token) error {
		_, err := joinAs(t.Context(), ours.address, text.Text(), "new", netip.MustParseAddr("127.0.0.2"))
		return err
	}
	fails(t, join(theirs.token(t, 1)), "the token is for another cluster")
	guessed := ours.token(t, 1)
	guessed.Secret = strings.Repeat("a", len(guessed.Secret))
	fails(t, join(guessed), "the secret of the token "+guessed.ID+" is wrong")
	if members := ours.MemberCache.View().Members; len(members) != 1 {
		t.Errorf("the members are %v", members)
	}
}

func TestAWorkerGetsOnlyWhatIsItsOwn(t *testing.T) {
	c := startController(t)
	text, address := c.token(t, 2).Text(), netip.MustParseAddr("127.0.0.2")
	w := must(joinAs(t.Context(), c.address, text, "worker", address))
	other := must(joinAs(t.Context(), c.address, text, "other", address.Next()))
	public := w.key.Certificate.RawSubjectPublicKeyInfo
	serving := request{Call: callCredentials, Keys: kubecerts.Keys{kubecerts.KubeletServing: public}}
	must(c.call(t, w, request{Call: callFollow}))

	grant := must(c.call(t, w, serving)).Credentials
	got := must(x509.ParseCertificate(grant.Certificates[kubecerts.KubeletServing]))
	if !slices.Equal(got.DNSNames, []string{"worker"}) || len(got.IPAddresses) != 1 ||
		got.IPAddresses[0].String() != address.String() ||
		pki.MemberOf(got) == "" {
		t.Errorf("the certificate is for %s, %v and %v", got.Subject, got.DNSNames, got.IPAddresses)
	}
	_, err := c.call(t, w, request{Call: callSecrets})
	fails(t, err, "worker is not a controller")
	_, err = c.call(t, w, request{Call: callCredentials, Keys: kubecerts.Keys{kubecerts.APIServerToEtcd: public}})
	fails(t, err, "a member gets only the certificates of its kubelet")

	serving.Name, serving.BootID = other.Identity.Name, "boot"
	_, err = must(w.dial(t.Context(), c.address.Addr(), w.key.TLS())).call(serving)
	fails(t, err, "this key is not a member's")

	w.MemberCache.SetEndpoint(membership.Endpoint{Address: c.address.Addr()})
	must(c.call(t, w, request{Call: callFollow}))
	_, err = c.call(t, w, serving)
	fails(t, err, "the address 127.0.0.1 is in other use")
	if reason.Of(err) != reason.AddressInUse {
		t.Errorf("the refusal has the code %q", reason.Of(err))
	}

	if err := c.Backend().Store.Remove(t.Context(), "other", false); err != nil {
		t.Fatal(err)
	}
	_, err = c.call(t, other, request{Call: callFollow})
	fails(t, err, "this key is not a member's")
	if !other.MemberCache.View().Removed {
		t.Error("the removed node has not taken it in")
	}
}

func TestAWorkerIsNotTrustedAboutTheCluster(t *testing.T) {
	c := startController(t)
	text, address := c.token(t, 2).Text(), netip.MustParseAddr("127.0.0.2")
	first := must(joinAs(t.Context(), c.address, text, "first", address))
	second := must(joinAs(t.Context(), c.address, text, "second", address.Next()))
	fails(t, second.checkController(first.key.Certificate), "not a controller")
	fails(t, second.checkController(must(startController(t).certificate()).Leaf), "does not vouch")
	if err := second.checkController(c.key.Certificate); err != nil {
		t.Error(err)
	}
}

// followInBackground runs the service "follower" for a node, and waits until it has connected to the controller.
func followInBackground(t *testing.T, n *Node) {
	graphtest.Run(t, graph.Service{Name: "follower", Run: func(ctx context.Context) error {
		n.Follow(ctx, graph.Log(ctx))
		return nil
	}})
	awaitView(t, n, func(v membership.View) bool { return v.Reaches("controller") })
}

func awaitView(t *testing.T, n *Node, reached func(membership.View) bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for v := range n.MemberCache.Views(ctx) {
		if reached(v) {
			return
		}
	}
	t.Fatalf("the view of %s stays %+v", n.Identity.Name, n.MemberCache.View())
}

func TestANodeThatFollowsHearsOfEveryChangeUntilItIsRemoved(t *testing.T) {
	c := startController(t)
	text, address := c.token(t, 2).Text(), netip.MustParseAddr("127.0.0.2")
	w := must(joinAs(t.Context(), c.address, text, "worker", address))
	followInBackground(t, w)

	must(joinAs(t.Context(), c.address, text, "later", address.Next()))
	c.MemberCache.Report(func(p *membership.Presence) { p.Serving = true })
	awaitView(t, w, func(v membership.View) bool { return v.Members["later"] != nil && v.Active == "controller" })

	moved := membership.Endpoint{Address: address, WireGuard: [32]byte{1}}
	w.MemberCache.SetEndpoint(moved)
	awaitView(t, c.Node, func(v membership.View) bool { return v.Records["worker"].Endpoint == moved })

	if err := c.Backend().Store.Remove(t.Context(), "worker", false); err != nil {
		t.Fatal(err)
	}
	awaitView(t, w, func(v membership.View) bool { return v.Removed })
	if w.MemberCache.View().Members["worker"].Leaving {
		t.Error("the controller sent an update to a node that it had removed")
	}
}

func TestAFailureKeepsItsCodeAcrossACall(t *testing.T) {
	c := startController(t, func(b *Backend, _ *membership.Cache) { b.PKI = nil })
	w := must(joinAs(t.Context(), c.address, c.token(t, 1).Text(), "worker", netip.MustParseAddr("127.0.0.2")))
	if _, err := w.Credentials(t.Context(), nil); reason.Of(err) != reason.ControllersUnreachable {
		t.Errorf("with no connection, the error is %v, with the code %q", err, reason.Of(err))
	}
	followInBackground(t, w)
	if _, err := w.Credentials(t.Context(), nil); reason.Of(err) != reason.ControllerNotReady {
		t.Errorf("with no CAs, the error is %v, with the code %q", err, reason.Of(err))
	}
}
