package reset

import (
	"context"
	"errors"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
)

type node struct {
	*nodetest.Node
	c *nodetest.Cluster
	// noQuorum makes it refuse to remove a member, and noList to list them.
	noQuorum, noList bool
}

func withDisks(c *nodetest.Cluster, n *nodetest.Node) node {
	n.Edit(func(s *nodev1.StatusResponse) { s.Protection = &nodev1.Protection{} })
	return node{Node: n, c: c}
}

func (n node) Reset(_ context.Context, r *nodev1.ResetRequest) (*nodev1.ResetResponse, error) {
	if r.GetBootId() != n.Current().GetBootId() {
		return nil, status.Error(codes.FailedPrecondition, "that is another boot")
	}
	n.Record("reset")
	return &nodev1.ResetResponse{}, nil
}

func (n node) RemoveNode(_ context.Context, r *nodev1.RemoveNodeRequest) (*nodev1.RemoveNodeResponse, error) {
	if n.noQuorum {
		return nil, status.Error(codes.FailedPrecondition, "no quorum")
	}
	if !r.GetDryRun() {
		n.c.Record(r.GetName() + ": remove")
		n.c.Remove(r.GetName())
	}
	return &nodev1.RemoveNodeResponse{}, nil
}

func (n node) ListNodes(ctx context.Context, r *nodev1.ListNodesRequest) (*nodev1.ListNodesResponse, error) {
	if n.noList {
		return nil, status.Error(codes.Internal, "no list")
	}
	return n.Node.ListNodes(ctx, r)
}

func (n node) ListBackups(context.Context, *nodev1.ListBackupsRequest) (*nodev1.ListBackupsResponse, error) {
	return &nodev1.ListBackupsResponse{Backups: []*nodev1.Backup{{Name: "precious", Kept: "upgrade"}, {}, {}}}, nil
}

func selecting(c *nodetest.Cluster, name string) (conn.Cluster, Options) {
	cluster := c.Conn()
	cluster.Node = name
	return cluster, Options{Drain: func(_ context.Context, node string) error {
		c.Record(node + ": drain")
		return nil
	}}
}

func TestANodeLeavesItsClusterBeforeItIsReset(t *testing.T) {
	c := nodetest.NewCluster(t)
	c.Add(withDisks(c, nodetest.Controller("a")), withDisks(c, nodetest.Worker("w")))
	if err := Node(t.Context(), c.Conn(), Options{}); !errors.Is(err, conn.ErrWhichNode) {
		t.Errorf("one of two was picked: %v", err)
	}
	cluster, o := selecting(c, "w")
	nodetest.Must(t, Node(t.Context(), cluster, o))
	c.WantEvents("w: drain", "w: remove", "w: reset")
}

func TestTheUserSeesTheLossesAndMustTypeTheName(t *testing.T) {
	c := nodetest.NewCluster(t)
	c.Add(withDisks(c, nodetest.Controller("a")))
	cluster := c.Conn()
	cluster.UI.Yes, cluster.UI.Answers = false, strings.NewReader("yes\n")
	nodetest.WantError(t, Node(t.Context(), cluster, Options{}), "nothing was changed")
	c.WantEvents()
	for _, loss := range []string{
		"the kept backup precious", "scheduled backups, of which there are 2", "any further disks", "the whole cluster",
	} {
		if !strings.Contains(c.Said(), loss) {
			t.Errorf("%q is not in: %s", loss, c.Said())
		}
	}
	cluster.UI.Answers = strings.NewReader("a\n")
	nodetest.Must(t, Node(t.Context(), cluster, Options{}))
	c.WantEvents("a: reset")
}

func TestOnlyForceResetsANodeThatTheClusterMayNeed(t *testing.T) {
	for want, noList := range map[string]bool{"no quorum; --force": false, "whether the cluster needs it": true} {
		c := nodetest.NewCluster(t)
		a, b := withDisks(c, nodetest.Controller("a")), withDisks(c, nodetest.Controller("b"))
		a.noQuorum, b.noQuorum, b.noList = true, true, noList
		c.Add(a, b)
		cluster, o := selecting(c, "b")
		nodetest.WantError(t, Node(t.Context(), cluster, o), want)
		c.WantEvents()
		o.Force = true
		nodetest.Must(t, Node(t.Context(), cluster, o))
		c.WantEvents("b: reset")
		if _, err := c.Home.Cluster(); err != nil {
			t.Errorf("the home has forgotten a cluster that lives: %v", err)
		}
	}
}

func TestTheHomeForgetsAClusterWithItsLastNodeUnlessItIsLocal(t *testing.T) {
	for _, local := range []bool{false, true} {
		c := nodetest.NewCluster(t)
		c.Add(withDisks(c, nodetest.Controller("a")))
		nodetest.Must(t, c.Home.Edit(func(known *state.Cluster) { known.Local = local }))
		nodetest.Must(t, Node(t.Context(), c.Conn(), Options{}))
		if _, err := c.Home.Cluster(); errors.Is(err, state.ErrNoCluster) == local {
			t.Errorf("local: %t, and the home says: %v", local, err)
		}
	}
}

func TestANodeInNamespacesIsNotReset(t *testing.T) {
	c := nodetest.NewCluster(t)
	c.Add(node{Node: nodetest.Controller("a")})
	nodetest.WantError(t, Node(t.Context(), c.Conn(), Options{Force: true}), "no disks of its own")
	c.WantEvents()
}
