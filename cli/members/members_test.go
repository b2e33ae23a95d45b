package members

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
)

// A controller carries out each change to the node "b" at once.
type controller struct {
	*nodetest.Node
	c *nodetest.Cluster
	b *nodetest.Node
}

func (a controller) RemoveNode(_ context.Context, r *nodev1.RemoveNodeRequest) (*nodev1.RemoveNodeResponse, error) {
	if r.GetName() == a.Name {
		return nil, nodetest.Refusal(codes.FailedPrecondition, reason.LastController, "it is the last")
	}
	if !r.GetDryRun() {
		a.b.Record("remove")
		a.c.Remove(r.GetName())
	}
	return &nodev1.RemoveNodeResponse{}, nil
}

func (a controller) SetRoles(_ context.Context, r *nodev1.SetRolesRequest) (*nodev1.SetRolesResponse, error) {
	a.b.Record(strings.Join(r.GetRoles(), "+"))
	a.b.Edit(func(s *nodev1.StatusResponse) {
		s.Roles, s.Serving = r.GetRoles(), slices.Contains(r.GetRoles(), config.Controller)
	})
	return &nodev1.SetRolesResponse{}, nil
}

// newCluster has the controller "a" and the worker "b".
func newCluster(t *testing.T) (c *nodetest.Cluster, b *nodetest.Node, drain Drain) {
	c, b = nodetest.NewCluster(t), nodetest.Worker("b")
	c.Add(controller{Node: nodetest.Controller("a"), c: c, b: b}, b)
	return c, b, func(_ context.Context, node string) error {
		c.Record(node + ": drain")
		return nil
	}
}

func TestANodeIsDrainedRemovedAndForgotten(t *testing.T) {
	c, _, drain := newCluster(t)
	nodetest.Must(t, Remove(t.Context(), c.Conn(), "B", RemoveOptions{Drain: drain}))
	c.WantEvents("b: drain", "b: remove")
	if known, err := c.Home.Cluster(); len(known.Nodes) != 1 {
		t.Errorf("the home has %+v: %v", known.Nodes, err)
	}
}

func TestADeadOrForcedNodeIsNotDrained(t *testing.T) {
	for _, force := range []bool{false, true} {
		c, b, drain := newCluster(t)
		if !force {
			b.Stop()
		}
		nodetest.Must(t, Remove(t.Context(), c.Conn(), "b", RemoveOptions{Drain: drain, Force: force}))
		c.WantEvents("b: remove")
	}
}

func TestNothingIsRemovedUnlessTheClusterTheUserAndTheDrainAllowIt(t *testing.T) {
	c, _, drain := newCluster(t)
	unasked := c.Conn()
	unasked.UI.Yes = false
	if err := Remove(t.Context(), unasked, "a", RemoveOptions{Drain: drain}); reason.Of(err) != reason.LastController {
		t.Errorf("the user was asked before the cluster: %v", err)
	}
	nodetest.WantError(t, Remove(t.Context(), unasked, "b", RemoveOptions{Drain: drain}), "pass --yes")
	stuck := func(context.Context, string) error { return errors.New("stuck") }
	nodetest.WantError(t, Remove(t.Context(), c.Conn(), "b", RemoveOptions{Drain: stuck}), "b: stuck")
	c.WantEvents()
}

func TestOnlyANodeThatIsNoWorkerAfterwardsIsDrained(t *testing.T) {
	c, _, drain := newCluster(t)
	unasked := c.Conn()
	unasked.UI.Yes = false
	nodetest.Must(t, SetRoles(t.Context(), unasked, "b", []string{"controller", "worker"}, drain))
	nodetest.WantError(t, SetRoles(t.Context(), unasked, "b", []string{"controller"}, drain), "evicts the pods of b")
	nodetest.Must(t, SetRoles(t.Context(), c.Conn(), "b", []string{"controller"}, drain))
	c.WantEvents("b: controller+worker", "b: controller", "b: drain")
}

func TestADisconnectedNodeIsNotWaitedFor(t *testing.T) {
	c, b, drain := newCluster(t)
	b.Stop()
	nodetest.Must(t, SetRoles(t.Context(), c.Conn(), "b", []string{"controller"}, drain))
	c.WantEvents("b: controller")
}

func TestTheListShowsEachMembersState(t *testing.T) {
	c, b, _ := newCluster(t)
	b.Stop()
	all, err := List(t.Context(), c.Conn())
	nodetest.Must(t, err)
	for i, want := range []string{"a connected controller,worker - voter ", "b disconnected worker - - "} {
		if got := strings.Join(all[i].Cells(), " "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

type movedNode struct{ *nodetest.Node }

func (n movedNode) Locate(_ context.Context, r *nodev1.LocateRequest) (*nodev1.LocateResponse, error) {
	n.Record(strings.Join(r.GetAddresses(), " "))
	return &nodev1.LocateResponse{}, nil
}

func TestLocatingTellsEachNodeAndTheHome(t *testing.T) {
	c := nodetest.NewCluster(t)
	a, b := nodetest.Controller("a"), nodetest.Worker("b")
	a.Edit(func(s *nodev1.StatusResponse) { s.Addresses = []string{"192.0.2.1/24", "2001:db8::1/64"} })
	b.Edit(func(s *nodev1.StatusResponse) { s.Addresses = []string{"192.0.2.2/24"} })
	c.Add(movedNode{a}, movedNode{b})
	nodetest.Must(
		t,
		c.Home.Edit(func(known *state.Cluster) { known.Nodes = []state.Node{{Name: "a", Secret: "code"}} }),
	)

	nodetest.Must(t, Locate(t.Context(), c.Conn(), []string{a.Address().NodeAPI, b.Address().NodeAPI}))
	c.WantEvents("a: 192.0.2.1 192.0.2.2", "b: 192.0.2.1 192.0.2.2")
	known, err := c.Home.Cluster()
	if got := known.Node("a"); got.NodeAPI != a.Address().NodeAPI || got.Secret != "code" || len(known.Nodes) != 2 {
		t.Errorf("the home has %+v: %v", known.Nodes, err)
	}
}
