package rotate

import (
	"context"
	"strings"
	"testing"
	"time"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/nodetest"
)

// A caController begins a rotation of CAs, and never finishes it.
type caController struct{ *nodetest.Node }

func (n caController) RotateRoots(
	_ context.Context,
	r *nodev1.RotateRootsRequest,
) (*nodev1.RotateRootsResponse, error) {
	n.Record("rotate " + strings.Join(r.GetRoots(), " "))
	n.Edit(func(s *nodev1.StatusResponse) {
		s.Rotation = &nodev1.Rotation{Step: 1, Stage: "trust-both", Roots: r.GetRoots()}
	})
	return &nodev1.RotateRootsResponse{Step: 1}, nil
}

func TestASecondRunJoinsTheRotationThatIsUnderWay(t *testing.T) {
	c := nodetest.NewCluster(t)
	c.Add(caController{nodetest.Controller("a")})
	unasked, o := c.Conn(), CAOptions{NoWait: true}
	unasked.UI.Yes = false
	nodetest.WantError(t, CAs(t.Context(), c.Conn(), []string{"typo"}, o), `there is no CA or key "typo"`)
	nodetest.WantError(t, CAs(t.Context(), unasked, []string{"etcd"}, o), "pass --yes")
	nodetest.Must(t, CAs(t.Context(), c.Conn(), []string{"Etcd"}, o))
	nodetest.Must(t, CAs(t.Context(), unasked, nil, o))
	c.WantEvents("a: rotate etcd")
}

func TestARotationUnderWayCountsOnlyForTheSameRequest(t *testing.T) {
	running := &nodev1.Rotation{Stage: "issue-new", Roots: []string{"etcd", "node"}}
	for _, test := range []struct {
		running      *nodev1.Rotation
		names        string
		intermediate []byte
		want         bool
	}{
		{running: running, want: true},
		{running: running, names: "node etcd", want: true},
		{running: running, names: "etcd"},
		{running: running, intermediate: []byte("mine")},
		{running: running, names: "node etcd", intermediate: []byte("mine")},
		{running: &nodev1.Rotation{Step: 3}},
	} {
		request := &nodev1.RotateRootsRequest{Roots: strings.Fields(test.names), Authority: test.intermediate}
		if got := satisfies(test.running, request, test.names != ""); got != test.want {
			t.Errorf("%+v: got %t", test, got)
		}
	}
}

func TestAControllerThatHasNotHeardOfARotationDoesNotEndIt(t *testing.T) {
	c := nodetest.NewCluster(t)
	a := nodetest.Controller("a")
	a.Edit(func(s *nodev1.StatusResponse) { s.Rotation = &nodev1.Rotation{Step: 3} })
	c.Add(a)
	nodetest.Must(t, follow(t.Context(), c.Conn(), 1, time.Minute))
	if err := follow(t.Context(), c.Conn(), 4, 200*time.Millisecond); reason.Of(err) != reason.WaitTimedOut {
		t.Errorf("the error is %v", err)
	}
}

func TestFollowingEndsWhenItsUserIsRevoked(t *testing.T) {
	c := nodetest.NewCluster(t)
	a := nodetest.Controller("a")
	c.Add(a)
	a.Revoked.Store(true)
	nodetest.WantError(t, follow(t.Context(), c.Conn(), 1, time.Minute), "ada is revoked")
}

func TestAStageNamesWhatHoldsItUpMost(t *testing.T) {
	for want, r := range map[string]*nodev1.Rotation{
		"drop-old: finishing the stage": {Stage: "drop-old"},
		"drop-old: waiting for a, b":    {Stage: "drop-old", Detail: "busy", WaitsFor: []string{"a", "b"}},
		"drop-old: held up by c,":       {Stage: "drop-old", WaitsFor: []string{"a"}, HeldUpBy: []string{"c"}},
	} {
		if got := describeStage(r); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
