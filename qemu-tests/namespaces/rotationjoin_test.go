package namespaces

import (
	"fmt"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// awaitStage waits until a has so many members, and a stage of the rotation that only one of them has not taken.
func (c *cluster) awaitStage(t *testing.T, stage membership.Stage, members int, due string) {
	t.Helper()
	graphtest.Eventually(t, rotationPatience, func() error {
		r, err := membership.ListFormat.Load(c.nodes["a"].stored(layout.MemberList))
		if err != nil {
			return err
		}
		if r.Keys.Rotation.Stage != stage || len(r.Records) != members || !slices.Equal(r.Due(), []string{due}) {
			return fmt.Errorf("the rotation is at %q with %d members, and waits for %s",
				r.Keys.Rotation.Stage, len(r.Records), r.Due())
		}
		return nil
	})
}

// A node that is off holds each stage open while a controller joins.
func TestLongControllersJoinInEveryStageOfARotation(t *testing.T) {
	if !apart(t) {
		return
	}
	c := newCluster(t)
	c.KeepSecret(t)
	c.adopt(t, "w", "--roles", "worker")
	w := c.nodes["w"]

	w.Off(t)
	c.Run(t, "certs", "rotate", "--yes", "--no-wait")
	c.awaitStage(t, membership.TrustBoth, 2, "w")
	c.seed(t, "b", "controller")
	c.awaitStage(t, membership.TrustBoth, 3, "w")

	c.nodes["b"].Off(t)
	w.On(t)
	c.awaitStage(t, membership.IssueNew, 3, "b")
	c.seed(t, "c", "controller,worker")
	c.awaitStage(t, membership.IssueNew, 4, "b")

	w.Off(t)
	c.nodes["b"].On(t)
	c.awaitStage(t, membership.DropOld, 4, "w")
	c.seed(t, "d", "controller")
	c.awaitStage(t, membership.DropOld, 5, "w")
	c.Await(t, "waiting for the rotation to end", "--node", "d", "status")

	w.On(t)
	c.AwaitAllReady(t, 5)
	c.expectVoters(t, "a b c d")
	want := c.nodes["a"].holdings(t).controllerSecrets.ClusterKey.ID()
	for _, name := range []string{"b", "c", "d"} {
		if controllerSecrets := c.nodes[name].holdings(
			t,
		).controllerSecrets; controllerSecrets.ClusterKey.ID() != want ||
			controllerSecrets.OtherKey != nil {
			t.Errorf("%s does not hold just the new cluster key", name)
		}
	}
	c.introduce(t, "b")
	c.HasSecret(t, "--node", "b")
}
