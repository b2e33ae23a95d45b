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
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/api/token"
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

func startController(t testing.TB) controller {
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
	book := membership.NewCache(id.Name, key, membership.FirstList(id, key))
	powers := Powers{
		&identity.ControllerSecrets{Secrets: secrets},
		membership.NewStore(etcd, book, secrets, id.Cluster),
		pki.PKI{pki.Kubernetes: must(pki.NewCA("kubernetes"))},
		must(
			configrollout.Open(t.Context(), etcd, book, secrets.Keys(), s.File()),
		),
		nodeconfig.Names{CertificateLifetime: time.Hour},
	}
	server := &Server{must(NewNode(id, book, "boot")), func() Powers { return powers }}
	listener := must(server.Listen(t.Context(), "127.0.0.1:0"))
	c := controller{server, etcd, netip.MustParseAddrPort(listener.Addr().String())}
	book.MoveTo(membership.Place{Address: c.address.Addr()})
	if err := powers.Store.Open(t.Context()); err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(t.Context(), listener) })
	t.Cleanup(serving.Wait)
	return c
}

func (c controller) token(t testing.TB, uses int) token.Token {
	made, secret, err := c.Powers().Store.CreateToken(
		t.Context(),
		membership.OwnerID,
		[]string{config.Worker},
		"",
		time.Hour,
		uses,
	)
	if err != nil {
		t.Fatal(err)
	}
	return token.Token{ID: made.ID, Secret: secret, Authority: token.Hash(c.trust.Load().Certificate)}
}

func joinAs(ctx context.Context, controller netip.AddrPort, text, name string, address netip.Addr) (*Node, error) {
	key := must(pki.SelfSigned(identity.Request(name)))
	a, err := Join(
		ctx,
		controller.String(),
		text,
		identity.Identity{Name: name, Credential: must(key.PEM())},
		config.Hardware{},
		false,
	)
	if err != nil {
		return nil, err
	}
	n := must(NewNode(a.Identity, membership.NewCache(name, key, a.MemberList), "boot"))
	n.Port = controller.Port()
	n.MemberCache.MoveTo(membership.Place{Address: address})
	return n, nil
}

func (c controller) call(t *testing.T, n *Node, r request) (reply, error) {
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	r.Records = relayed(n.MemberCache.View(), n.MemberCache.View().Whole().Records)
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
	w, other := must(
		joinAs(t.Context(), c.address, text, "worker", address),
	), must(
		joinAs(t.Context(), c.address, text, "other", address.Next()),
	)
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

	w.MemberCache.MoveTo(membership.Place{Address: c.address.Addr()})
	must(c.call(t, w, request{Call: callFollow}))
	_, err = c.call(t, w, serving)
	fails(t, err, "the address 127.0.0.1 is in other use")

	if err := c.Powers().Store.Remove(t.Context(), "other", false); err != nil {
		t.Fatal(err)
	}
	_, err = c.call(t, other, request{Call: callFollow})
	if fails(t, err, "this key is not a member's"); !other.MemberCache.View().Removed {
		t.Error("the removed node has not taken it in")
	}
}

func TestAWorkerIsNotBelievedAboutTheCluster(t *testing.T) {
	c := startController(t)
	text, address := c.token(t, 2).Text(), netip.MustParseAddr("127.0.0.2")
	first, second := must(
		joinAs(t.Context(), c.address, text, "first", address),
	), must(
		joinAs(t.Context(), c.address, text, "second", address.Next()),
	)
	fails(t, second.believe(first.key.Certificate), "not a controller")
	fails(t, second.believe(must(startController(t).certificate()).Leaf), "does not vouch")
	if err := second.believe(c.key.Certificate); err != nil {
		t.Error(err)
	}
}
