package power

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/nodetest"
)

// A lockedNode finds the restart lock held by b at first, and after its drain by c.
type lockedNode struct {
	node
	looks, requests atomic.Int32
}

func (n *lockedNode) Status(context.Context, *nodev1.StatusRequest) (*nodev1.StatusResponse, error) {
	status := n.Current()
	if n.looks.Add(1) <= 3 {
		status.RestartLock, status.NeededForQuorum = "b holds the lock", "b is down"
	}
	return status, nil
}

func (n *lockedNode) Reboot(ctx context.Context, r *nodev1.RebootRequest) (*nodev1.RebootResponse, error) {
	if n.requests.Add(1) == 1 {
		return nil, nodetest.Refusal(codes.FailedPrecondition, reason.RestartLocked, "c holds the lock")
	}
	return n.node.Reboot(ctx, r)
}

func TestARebootWaitsForTheRestartLockBeforeAndAfterItsDrain(t *testing.T) {
	c := nodetest.NewCluster(t)
	c.Add(&lockedNode{node: node{nodetest.Controller("a")}}, node{nodetest.Controller("b")})
	cluster := c.Conn()
	cluster.Node = "a"
	nodetest.Must(t, Run(t.Context(), cluster, Reboot(), false, recordDrains(c)))
	c.WantEvents("a: drain", "a: reboot, forced: false")
	if !strings.HasPrefix(c.Said(), "a: waiting, since b holds the lock\na: waiting, since c holds the lock\n") {
		t.Errorf("it said %q", c.Said())
	}
}
