package conn_test

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
)

func TestAControllerWithAQuorumIsPreferred(t *testing.T) {
	c := nodetest.NewCluster(t)
	cutOff, serving := nodetest.Controller("cut-off"), nodetest.Controller("serving")
	cutOff.Edit(func(s *nodev1.StatusResponse) { s.Serving = false })
	c.Add(nodetest.Worker("worker"), cutOff, serving)
	for _, want := range []string{"serving", "cut-off"} {
		if got, err := c.Conn().ControllerStatus(t.Context()); got.GetName() != want {
			t.Errorf("got %q, want %q: %v", got.GetName(), want, err)
		}
		serving.Stop()
	}
}

func TestTheSelectedNodeIsUsedUnlessTheWholeClusterIsMeant(t *testing.T) {
	c := nodetest.NewCluster(t)
	c.Add(nodetest.Controller("a"), nodetest.Worker("w"))
	cluster := c.Conn()
	if _, err := cluster.Target(t.Context()); !errors.Is(err, conn.ErrWhichNode) {
		t.Errorf("one of two was picked: %v", err)
	}
	cluster.Node = "W"
	if got, err := cluster.ControllerStatus(t.Context()); got.GetName() != "w" {
		t.Errorf("got %q: %v", got.GetName(), err)
	}
	if got, err := cluster.Whole().ControllerStatus(t.Context()); got.GetName() != "a" {
		t.Errorf("got %q: %v", got.GetName(), err)
	}
	cluster.Node = "x"
	_, err := cluster.Target(t.Context())
	nodetest.WantError(t, err, `there is no node "x"; there are: a, w`)
}

func TestEachNodeIsCalledEvenAfterOneFails(t *testing.T) {
	c := nodetest.NewCluster(t)
	c.Add(nodetest.Controller("a"), nodetest.Worker("b"))
	err := c.Conn().OnEach(t.Context(), func(context.Context, *conn.Session) error { return io.EOF })
	nodetest.WantError(t, err, "a: EOF\nb: EOF")
}

// A carrier tunnels to one other node.
type carrier struct {
	*nodetest.Node
	to *nodetest.Node
}

func (c carrier) Tunnel(stream grpc.BidiStreamingServer[nodev1.TunnelRequest, nodev1.TunnelResponse]) error {
	if _, err := stream.Recv(); err != nil {
		return err
	}
	far, err := new(net.Dialer).DialContext(stream.Context(), "tcp", c.to.Address().NodeAPI)
	if err != nil {
		return err
	}
	go func() {
		defer far.Close()
		for {
			request, err := stream.Recv()
			if err != nil {
				return
			}
			_, _ = far.Write(request.GetData()) // reading fails too
		}
	}()
	var data []byte // the first reply is empty
	for {
		if err := stream.Send(&nodev1.TunnelResponse{Data: data}); err != nil {
			return err
		}
		data = make([]byte, 4096)
		n, err := far.Read(data)
		if err != nil {
			return err
		}
		data = data[:n]
	}
}

func TestAMemberWithNoKnownAddressIsReachedThroughAnother(t *testing.T) {
	c := nodetest.NewCluster(t)
	w := nodetest.Worker("w")
	c.Add(carrier{Node: nodetest.Controller("a"), to: w}, w)
	nodetest.Must(t, c.Home.Edit(func(known *state.Cluster) { known.Drop("w") }))
	node, err := c.Conn().Find(t.Context(), "w")
	nodetest.Must(t, err)
	if got, err := c.Conn().Status(t.Context(), node); got.GetName() != "w" {
		t.Errorf("got %q: %v", got.GetName(), err)
	}
}

func TestAnotherNodeIsNotTakenForTheOneThatWasMeant(t *testing.T) {
	c := nodetest.NewCluster(t)
	a := nodetest.Controller("a")
	c.Add(a)
	b := conn.NodeAt("b", a.Address().NodeAPI)
	_, err := c.Conn().Dial(t.Context(), b)
	nodetest.WantError(t, err, "a answers at its address")

	a.Edit(func(s *nodev1.StatusResponse) { s.Name = "b" })
	_, err = c.Conn().Dial(t.Context(), b)
	nodetest.WantError(t, err, "it says that it is b, and has the certificate of a")
}

func TestCAsArePinnedOnlyOnProofOfTheSecretAndOnlyOnce(t *testing.T) {
	c := nodetest.NewCluster(t)
	a := nodetest.Controller("a")
	a.Secret = "right"
	c.Add(a)
	other, err := pki.NewCA("other")
	nodetest.Must(t, err)
	for name, test := range map[string]struct {
		before  state.Cluster
		wantCAs string
		wantErr string
	}{
		"first contact": {before: state.Cluster{Secret: "right"}, wantCAs: string(c.CA.Bundle())},
		"wrong secret":  {before: state.Cluster{Secret: "wrong"}, wantErr: "does not hold the same secret"},
		"new cluster": {
			before:  state.Cluster{Secret: "right", CAs: string(other.Bundle())},
			wantCAs: string(other.Bundle()),
			wantErr: "has bootstrapped a new cluster",
		},
	} {
		nodetest.Must(t, c.Home.Save(test.before))
		s, err := c.Conn().Dial(t.Context(), a.Address())
		s.Close()
		if test.wantErr != "" {
			nodetest.WantError(t, err, test.wantErr)
		}
		if after, _ := c.Home.Cluster(); after.CAs != test.wantCAs {
			t.Errorf("%s: the home has pinned %q: %v", name, after.CAs, err)
		}
	}
}

// rotateCA returns a CA, and the one that a rotation has put in its place.
func rotateCA(t *testing.T) (old, next *pki.CA) {
	keys := pki.Keyring{pki.NewClusterKey()}
	open := func(set pki.Set, err error) (pki.Set, *pki.CA) {
		nodetest.Must(t, err)
		cas, err := set.Open(keys)
		nodetest.Must(t, err)
		return set, cas[pki.Node]
	}
	successor, err := pki.NewCA("next")
	nodetest.Must(t, err)
	set, old := open(pki.Set{}.With(keys, pki.Node))
	set, _ = open(set.Introduce(keys, pki.PKI{pki.Node: successor}))
	_, next = open(set.Switch().Drop(keys))
	return old, next
}

func TestTheHomeFollowsOnlyARotationThatItsCAVouchesFor(t *testing.T) {
	old, next := rotateCA(t)
	_, stranger := rotateCA(t)
	for name, test := range map[string]struct {
		node     *nodetest.Node
		reported *pki.CA
		undone   string
		want     *pki.CA
	}{
		"a controller's successor": {node: nodetest.Controller("a"), reported: next, want: next},
		"a worker's word":          {node: nodetest.Worker("a"), reported: next, want: old},
		"a stranger's CA":          {node: nodetest.Controller("a"), reported: stranger, want: old},
		"what a restore has undone": {
			node: nodetest.Controller("a"), reported: next, undone: string(next.Bundle()), want: old,
		},
	} {
		c := nodetest.NewCluster(t)
		c.CA = old
		nodetest.Must(t, c.Home.Save(state.Cluster{CAs: string(old.Bundle()), Undone: test.undone}))
		c.Add(test.node)
		test.node.Edit(func(s *nodev1.StatusResponse) {
			s.Authorities, s.AuthorityChain = test.reported.Bundle(), pki.CertificatesPEM(test.reported.Chain...)
		})
		_, err := c.Conn().Status(t.Context(), test.node.Address())
		nodetest.Must(t, err)
		if after, _ := c.Home.Cluster(); after.CAs != string(test.want.Bundle()) {
			t.Errorf("%s: the home has pinned the wrong CA", name)
		}
	}
}

func TestEachFailureToConnectHasItsCode(t *testing.T) {
	other, err := pki.NewCA("other")
	nodetest.Must(t, err)
	for want, spoil := range map[reason.Code]func(*nodetest.Cluster, *nodetest.Node){
		reason.NodeUnreachable: func(_ *nodetest.Cluster, n *nodetest.Node) { n.Stop() },
		reason.UserRevoked:     func(_ *nodetest.Cluster, n *nodetest.Node) { n.Revoked.Store(true) },
		reason.UntrustedNode: func(c *nodetest.Cluster, _ *nodetest.Node) {
			nodetest.Must(t, c.Home.Edit(func(known *state.Cluster) { known.CAs = string(other.Bundle()) }))
		},
	} {
		c := nodetest.NewCluster(t)
		a := nodetest.Controller("a")
		c.Add(a)
		spoil(c, a)
		if _, err := c.Conn().ControllerStatus(t.Context()); reason.Of(err) != want {
			t.Errorf("got %q, want %q: %v", reason.Of(err), want, err)
		}
	}
}

func TestARevokedUserHearsOfThatAndNotOfDeadNodes(t *testing.T) {
	c := nodetest.NewCluster(t)
	dead, a := nodetest.Controller("dead"), nodetest.Controller("a")
	c.Add(dead, a)
	dead.Stop()
	a.Revoked.Store(true)
	_, err := c.Conn().Status(t.Context(), dead.Address())
	if !conn.IsRevoked(err) || !conn.IsDenied(err) || err.Error() != "the user ada is revoked; "+conn.RevokedAdvice {
		t.Errorf("the error is %v", err)
	}
}

// A refuser fails one call.
type refuser struct {
	*nodetest.Node
	err error
}

func (r refuser) ListNodes(context.Context, *nodev1.ListNodesRequest) (*nodev1.ListNodesResponse, error) {
	return nil, r.err
}

func TestARefusalKeepsItsCodeAndLosesItsWrapping(t *testing.T) {
	for _, test := range []struct {
		sent   error
		want   reason.Code
		denied bool
	}{
		{sent: nodetest.Refusal(codes.FailedPrecondition, reason.QuorumAtRisk, "no"), want: reason.QuorumAtRisk},
		{
			sent:   nodetest.Refusal(codes.PermissionDenied, reason.RoleTooLow, "no"),
			want:   reason.RoleTooLow,
			denied: true,
		},
		{sent: status.Error(codes.FailedPrecondition, "no"), want: ""},
		{sent: status.Error(codes.PermissionDenied, "no"), want: reason.AccessDenied, denied: true},
	} {
		c := nodetest.NewCluster(t)
		c.Add(refuser{Node: nodetest.Controller("a"), err: test.sent})
		_, err := c.Conn().Members(t.Context())
		if err == nil || err.Error() != "a: no" || reason.Of(err) != test.want || conn.IsDenied(err) != test.denied {
			t.Errorf("%v became %v, with the code %q", test.sent, err, reason.Of(err))
		}
	}
}

func TestAKeyThatANodeDoesNotKnowYetIsNoDenial(t *testing.T) {
	c := nodetest.NewCluster(t)
	c.Add(refuser{Node: nodetest.Controller("a"), err: nodetest.Refusal(codes.Unavailable, reason.UnknownKey, "no")})
	_, err := c.Conn().Members(t.Context())
	if !errors.Is(err, conn.ErrUnknownKey) || conn.IsDenied(err) {
		t.Errorf("the error is %v", err)
	}
}

func TestAStrayMustHaveTheFingerprintOnItsConsole(t *testing.T) {
	c := nodetest.NewCluster(t)
	n := nodetest.Worker("a")
	c.Add(n)
	right := client.Fingerprint(n.Certificate)
	reach := func(fingerprint string) error {
		stray := conn.Stray{Address: n.Address().NodeAPI, Fingerprint: fingerprint}
		return c.Conn().WithStray(stray).OnNode(t.Context(), func(context.Context, *conn.Session) error { return nil })
	}
	nodetest.WantError(t, reach(right), "has read its state")

	n.Edit(func(s *nodev1.StatusResponse) { s.Name = "" })
	nodetest.Must(t, reach(strings.ToUpper(right[:4]+" "+right[4:])))
	nodetest.WantError(t, reach(right[:8]), "does not have that fingerprint")
	nodetest.WantError(t, reach(""), "with --fingerprint") // although the user has passed --yes
}

func TestAnAddressGetsTheUsualPortUnlessItHasOne(t *testing.T) {
	for address, want := range map[string]string{
		"192.0.2.1":      "192.0.2.1:7443",
		"192.0.2.1:8000": "192.0.2.1:8000",
		"2001:db8::1":    "[2001:db8::1]:7443",
		"[2001:db8::1]":  "[2001:db8::1]:7443",
	} {
		if got := conn.NodeAt("", address).NodeAPI; got != want {
			t.Errorf("%s: got %s", address, got)
		}
	}
}

func TestSendingStopsWhenTheNodeGivesUp(t *testing.T) {
	file := strings.Repeat("x", 600<<10)
	var sizes []int
	nodetest.Must(t, conn.SendChunks(strings.NewReader(file), func(chunk []byte) error {
		sizes = append(sizes, len(chunk)>>10)
		if len(sizes) == 2 {
			return io.EOF
		}
		return nil
	}))
	if !slices.Equal(sizes, []int{256, 256}) {
		t.Errorf("it sent %v KiB", sizes)
	}
}
