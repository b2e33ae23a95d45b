package members

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
)

var newKey = []byte("new key")

// A returning node is "b", and its cluster lists it once it has been readmitted.
type returning struct {
	*nodetest.Node
	listed atomic.Bool
	// claims, if set, is the key that it says is its own.
	claims []byte
	// fails makes Readmit fail once.
	fails atomic.Bool
}

func (b *returning) PrepareReadmission(
	context.Context, *nodev1.PrepareReadmissionRequest,
) (*nodev1.PrepareReadmissionResponse, error) {
	a := &nodev1.Applicant{MachineId: "machine-b", OldKey: b.Certificate.RawSubjectPublicKeyInfo, NewKey: newKey}
	if b.claims != nil {
		a.OldKey = b.claims
	}
	return &nodev1.PrepareReadmissionResponse{Applicant: a, ShutOut: len(b.Current().GetRoles()) == 0}, nil
}

func (b *returning) Readmit(context.Context, *nodev1.ReadmitRequest) (*nodev1.ReadmitResponse, error) {
	if b.fails.Swap(false) {
		return nil, nodetest.Refusal(codes.FailedPrecondition, reason.ControllerNoQuorum, "no quorum")
	}
	b.Record("reboot")
	b.Edit(func(s *nodev1.StatusResponse) { s.Roles = []string{"worker"} })
	b.NewBoot()
	return &nodev1.ReadmitResponse{}, nil
}

type readmitting struct {
	*nodetest.Node
	b *returning
}

func (a readmitting) ListNodes(ctx context.Context, r *nodev1.ListNodesRequest) (*nodev1.ListNodesResponse, error) {
	reply, err := a.Node.ListNodes(ctx, r)
	if !a.b.listed.Load() {
		reply.Members = reply.GetMembers()[:1]
	}
	return reply, err
}

func (a readmitting) ReadmitNode(_ context.Context, r *nodev1.ReadmitNodeRequest) (*nodev1.ReadmitNodeResponse, error) {
	if !r.GetCompared() && !a.b.listed.Load() {
		return nil, nodetest.Refusal(codes.PermissionDenied, reason.KeyNotCompared, "not compared")
	}
	a.Record("readmit")
	a.b.listed.Store(true)
	return &nodev1.ReadmitNodeResponse{Roles: []string{"worker"}}, nil
}

func withRemovedNode(t *testing.T) (*nodetest.Cluster, *returning) {
	c, b := nodetest.NewCluster(t), &returning{Node: nodetest.Worker("b")}
	b.Edit(func(s *nodev1.StatusResponse) { s.Roles = nil })
	c.Add(readmitting{Node: nodetest.Controller("a"), b: b}, b)
	nodetest.Must(t, c.Home.Edit(func(known *state.Cluster) { known.Retire("b", "") }))
	return c, b
}

// showing returns a machine whose console shows one more of the keys each time that it is read.
func showing(b *returning, keys ...string) *LocalMachine {
	return &LocalMachine{NodeAPI: b.Address().NodeAPI, Console: func() []string {
		if len(keys) == 0 {
			return nil
		}
		line := "[ 9.00]" + layout.ConsoleTag + layout.ConsoleNewKey + keys[0]
		keys = keys[1:]
		return []string{line}
	}}
}

func TestNoNodeIsReadmittedWithoutTheKeyOnItsConsole(t *testing.T) {
	c, b := withRemovedNode(t)
	readmit := func(o ReadmitOptions) error { return Readmit(t.Context(), c.Conn(), "b", o) }
	err := readmit(ReadmitOptions{}) // with --yes
	nodetest.WantError(t, err, "give that key with --fingerprint")
	if strings.Contains(err.Error()+c.Said(), fingerprint(newKey)) {
		t.Error("the key can be copied without a look at the console")
	}
	other := fingerprint([]byte("other"))
	nodetest.WantError(t, readmit(ReadmitOptions{Fingerprint: other}), "may be a copy")
	nodetest.WantError(t, readmit(ReadmitOptions{Local: showing(b, other)}), "may be a copy")
	c.WantEvents()

	nodetest.Must(t, readmit(ReadmitOptions{Local: showing(b, other, fingerprint(newKey))}))
	c.WantEvents("a: readmit", "b: reboot")
}

func TestANodeMustHoldTheOldKeyThatItNames(t *testing.T) {
	c, b := withRemovedNode(t)
	b.claims = []byte("a member's key")
	b.listed.Store(true)
	nodetest.WantError(t, Readmit(t.Context(), c.Conn(), "b", ReadmitOptions{}), "does not serve with the key")
	c.WantEvents()
}

func TestAReadmissionGoesOnWhenItIsRunAgain(t *testing.T) {
	c, b := withRemovedNode(t)
	b.fails.Store(true)
	typed := ReadmitOptions{Fingerprint: " " + strings.ToUpper(fingerprint(newKey)) + "\r\n"}
	nodetest.WantError(t, Readmit(t.Context(), c.Conn(), "b", typed), "no quorum; run this command again")
	for range 2 { // The second time, there is nothing left to do.
		nodetest.Must(t, Readmit(t.Context(), c.Conn(), "b", ReadmitOptions{}))
	}
	c.WantEvents("a: readmit", "a: readmit", "b: reboot")
}

func TestWhatAReadmissionSaysWhenItCannotBegin(t *testing.T) {
	c, b := withRemovedNode(t)
	old := nodetest.Worker("old")
	c.Add(old)
	readmit := func(name string, o ReadmitOptions) error { return Readmit(t.Context(), c.Conn(), name, o) }
	nodetest.WantError(t, readmit("x", ReadmitOptions{}), "with --at")
	nodetest.WantError(t, readmit("x", ReadmitOptions{Address: b.Address().NodeAPI}), "b answers at its address")
	nodetest.WantError(t, readmit("b", ReadmitOptions{Roles: []string{"king"}}), "king")
	nodetest.WantError(t, readmit("old", ReadmitOptions{}), "a release that cannot be readmitted")
	c.WantEvents()
}
