package power

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/nodetest"
)

type node struct{ *nodetest.Node }

func (n node) Reboot(_ context.Context, r *nodev1.RebootRequest) (*nodev1.RebootResponse, error) {
	n.Record(fmt.Sprint("reboot, forced: ", r.GetForce()))
	n.NewBoot()
	return &nodev1.RebootResponse{}, nil
}

func recordDrains(c *nodetest.Cluster) Options {
	return Options{Drain: func(_ context.Context, node, _ string) error {
		c.Record(node + ": drain")
		return nil
	}}
}

func TestAllNodesAreDrainedAndRestartedInTurn(t *testing.T) {
	c := nodetest.NewCluster(t)
	c.Add(node{nodetest.Controller("a")}, node{nodetest.Worker("b")})
	if err := Run(t.Context(), c.Conn(), Reboot(), false, recordDrains(c)); !errors.Is(err, conn.ErrWhichNode) {
		t.Errorf("one of two was picked: %v", err)
	}
	nodetest.Must(t, Run(t.Context(), c.Conn(), Reboot(), true, recordDrains(c)))
	c.WantEvents("a: drain", "a: reboot, forced: false", "b: drain", "b: reboot, forced: false")
}

func TestALoneNodeIsNotDrained(t *testing.T) {
	c := nodetest.NewCluster(t)
	c.Add(node{nodetest.Controller("a")})
	nodetest.Must(t, Run(t.Context(), c.Conn(), Reboot(), false, recordDrains(c)))
	c.WantEvents("a: reboot, forced: false")
}

func TestOnlyForceStopsANodeThatTheQuorumNeeds(t *testing.T) {
	c := nodetest.NewCluster(t)
	a := node{nodetest.Controller("a")}
	a.Edit(func(s *nodev1.StatusResponse) { s.NeededForQuorum = "etcd needs it" })
	c.Add(a, node{nodetest.Controller("b")})
	cluster, o := c.Conn(), recordDrains(c)
	cluster.Node = "a"
	err := Run(t.Context(), cluster, Reboot(), false, o)
	if reason.Of(err) != reason.QuorumAtRisk || err.Error() != "a: etcd needs it; --force goes ahead anyway" {
		t.Errorf("the error is %v", err)
	}
	o.Force = true
	nodetest.Must(t, Run(t.Context(), cluster, Reboot(), false, o))
	c.WantEvents("a: reboot, forced: true")
}

func TestAFailedDrainStopsTheSeries(t *testing.T) {
	c := nodetest.NewCluster(t)
	c.Add(node{nodetest.Controller("a")}, node{nodetest.Worker("b")})
	o := Options{Drain: func(context.Context, string, string) error { return errors.New("a budget forbids it") }}
	nodetest.WantError(t, Run(t.Context(), c.Conn(), Reboot(), true, o), "a: a budget forbids it; --force")
	c.WantEvents()
}

// A lateNode says at first that the quorum needs it.
type lateNode struct {
	node
	asked atomic.Bool
}

func (n *lateNode) Status(context.Context, *nodev1.StatusRequest) (*nodev1.StatusResponse, error) {
	status := n.Current()
	if !n.asked.Swap(true) {
		status.NeededForQuorum = "a is still away"
	}
	return status, nil
}

func TestTheNextNodeGetsTimeToHearThatTheLastIsBack(t *testing.T) {
	c := nodetest.NewCluster(t)
	b := &lateNode{node: node{nodetest.Controller("b")}}
	c.Add(b)
	nodetest.Must(t, c.Conn().On(t.Context(), b.Address(), func(ctx context.Context, s *conn.Session) error {
		return StopNext(ctx, c.Conn(), s, Reboot(), recordDrains(c))
	}))
	c.WantEvents("b: reboot, forced: false")
}

func TestANodeIsOffOnceItIsSilentButNotIfItRefusesTheUser(t *testing.T) {
	c := nodetest.NewCluster(t)
	a := nodetest.Controller("a")
	c.Add(a)
	a.Revoked.Store(true)
	nodetest.WantError(t, awaitOff(t.Context(), c.Conn(), &conn.Session{Node: a.Address()}), "ada is revoked")
	a.Stop()
	nodetest.Must(t, awaitOff(t.Context(), c.Conn(), &conn.Session{Node: a.Address()}))
	if c.Said() != "a: off\n" {
		t.Errorf("it said %q", c.Said())
	}
}

func TestEtcdsLeaderRestartsAfterTheOtherControllersAndBeforeWorkers(t *testing.T) {
	leader := nodetest.Controller("leader").Current()
	leader.Etcd = "leader"
	nodes := []conn.Answer{
		{Status: nodetest.Worker("worker").Current()},
		{Status: leader},
		{Status: nodetest.Controller("b").Current()},
		{Status: nodetest.Controller("a").Current()},
	}
	SortForRestart(nodes)
	var names []string
	for _, n := range nodes {
		names = append(names, n.Status.GetName())
	}
	if got := strings.Join(names, " "); got != "b a leader worker" {
		t.Errorf("the order is %s", got)
	}
}
