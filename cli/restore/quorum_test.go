package restore

import (
	"context"
	"errors"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
)

// A survivor offers to go on alone from its revision, unless it has a refusal.
type survivor struct {
	*nodetest.Node
	revision int64
	refusal  error
}

func (s survivor) RecoverQuorum(
	_ context.Context,
	r *nodev1.RecoverQuorumRequest,
) (*nodev1.RecoverQuorumResponse, error) {
	if s.refusal != nil {
		return nil, s.refusal
	}
	if !r.GetDryRun() {
		s.Record("recover")
	}
	return &nodev1.RecoverQuorumResponse{Revision: s.revision}, nil
}

func TestARefusalBlocksTheRecoveryUnlessItsCodeSaysThatItIsHarmless(t *testing.T) {
	coded := func(code reason.Code) error { return nodetest.Refusal(codes.FailedPrecondition, code, "no") }
	for name, test := range map[string]struct {
		refusal error
		want    reason.Code
	}{
		"the quorum works": {coded(reason.QuorumNotLost), reason.QuorumNotLost},
		"the first release, whose quorum works": {
			status.Error(codes.FailedPrecondition, "the quorum is not lost: 2 of 3 controllers are in touch"),
			reason.RecoveryUnsafe,
		},
		"the first release, with harmless words": {
			status.Error(codes.PermissionDenied, "this controller's data is damaged"), reason.RecoveryUnsafe,
		},
		"a call that is lost":    {status.Error(codes.Unavailable, "connection reset"), reason.RecoveryUnsafe},
		"a general code":         {coded(reason.CallRefused), reason.RecoveryUnsafe},
		"a recovery under way":   {coded(reason.RecoveryInProgress), reason.RecoveryUnsafe},
		"a later release's code": {coded("NotInventedYet"), reason.RecoveryUnsafe},
	} {
		c := nodetest.NewCluster(t)
		c.Add(
			survivor{Node: nodetest.Controller("cut-off"), revision: 7},
			survivor{Node: nodetest.Controller("other"), refusal: test.refusal},
		)
		for _, selected := range []string{"", "cut-off"} {
			cluster := c.Conn()
			cluster.Node = selected
			err := Quorum(t.Context(), cluster)
			if reason.Of(err) != test.want {
				t.Errorf("%s, with --node %q: the code is %q: %v", name, selected, reason.Of(err), err)
			}
			nodetest.WantError(t, err, status.Convert(test.refusal).Message())
		}
		c.WantEvents()
	}
}

func TestTheLatestSurvivorGoesOnPastControllersThatAreOffOrDamaged(t *testing.T) {
	c := nodetest.NewCluster(t)
	damaged := nodetest.Refusal(codes.PermissionDenied, reason.CannotRecoverHere, "its data is damaged")
	off := survivor{Node: nodetest.Controller("off"), revision: 9}
	c.Add(
		survivor{Node: nodetest.Controller("behind"), revision: 5},
		survivor{Node: nodetest.Controller("latest"), revision: 7},
		survivor{Node: nodetest.Controller("damaged"), refusal: damaged},
		off,
	)
	off.Stop()
	unasked := c.Conn()
	unasked.UI.Yes = false
	nodetest.WantError(t, Quorum(t.Context(), unasked), "has latest go on as the only member of etcd; pass --yes")
	c.WantEvents()
	nodetest.Must(t, Quorum(t.Context(), c.Conn()))
	c.WantEvents("latest: recover")
}

func TestOnlyAControllerThatHasOfferedToGoOnIsChosen(t *testing.T) {
	offer := func(name string, revision int64) candidate {
		return candidate{node: state.Node{Name: name}, plan: &nodev1.RecoverQuorumResponse{Revision: revision}}
	}
	off := candidate{node: state.Node{Name: "off"}, unreachable: errors.New("off: silent")}
	damaged := candidate{node: state.Node{Name: "damaged"}, refusal: reason.CannotRecoverHere.New("damaged: bad")}

	if got, err := chooseSurvivor([]candidate{offer("a", 5), offer("b", 7)}, "A"); got.node.Name != "a" {
		t.Errorf("the user's choice gave way to %q: %v", got.node.Name, err)
	}
	_, err := chooseSurvivor([]candidate{offer("a", 5), damaged}, "damaged")
	nodetest.WantError(t, err, "damaged cannot go on alone\ndamaged: bad")
	_, err = chooseSurvivor([]candidate{off, damaged}, "")
	nodetest.WantError(t, err, "no controller can go on; restore a backup\noff: silent\ndamaged: bad")
}
