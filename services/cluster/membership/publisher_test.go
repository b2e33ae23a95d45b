package membership

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/network/hosts"
	"github.com/keelson-os/keelson/network/mesh"
)

// published returns the status of "membership" on a node that starts with a view, and the values that it provides.
// A value that is not provided is nil.
func published(t *testing.T, v View) (graph.Status, *EtcdID, *Roles) {
	out := Tracker{
		EtcdID: graph.NewValue[EtcdID]("id"),
		Roles:  graph.NewValue[Roles]("roles"),
		Hosts:  graph.NewValue[hosts.Peers]("hosts"),
		Mesh:   graph.NewValue[mesh.Peers]("mesh"),
	}
	p := publisher{out: out}
	g := graphtest.Run(t, graph.Service{
		Name:     Name,
		Provides: graph.Keys(out.EtcdID, out.Roles, out.Hosts, out.Mesh),
		Run: func(ctx context.Context) error {
			p.publish(ctx, v)
			<-ctx.Done()
			return nil
		},
	})
	synctest.Wait()
	all, _ := g.Statuses()
	return all[0], p.etcdID, p.roles
}

func TestWhatANodeRunsInEachStateOfItsMembership(t *testing.T) {
	const nothing = "(not provided)"
	for name, c := range map[string]struct {
		change        func(v *View, self *Member)
		etcdID, roles string
		want          reason.Code
	}{
		"a controller": {func(*View, *Member) {}, "id-a", "{true}", ""},
		"a worker":     {func(_ *View, m *Member) { *m = Member{Name: "a"} }, "", "{false}", ""},
		"a learner":    {func(_ *View, m *Member) { m.Voter = false }, "id-a", nothing, reason.AwaitingEtcdVote},
		"removed":      {func(v *View, _ *Member) { v.Removed = true }, "", nothing, reason.NodeRemoved},
		"a clone":      {func(v *View, _ *Member) { v.Clone = "of a" }, nothing, nothing, reason.NodeCloned},
		"with no list": {func(v *View, _ *Member) { v.Members = nil }, nothing, nothing, reason.MemberListMissing},
		"with no list, but with etcd's data": {
			func(v *View, _ *Member) { v.Revision, v.ListWasMissing = 0, true },
			"id-a", nothing, reason.MemberListMissing,
		},
		"joining in a rotation": {
			func(v *View, m *Member) { m.Voter, m.EtcdID, v.Keys.Rotation.Stage = false, "", TrustBoth },
			"", nothing, reason.AwaitingRotation,
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			v := viewOf("a", "a")
			c.change(&v, v.Members["a"])
			status, id, roles := published(t, v)
			gotID, gotRoles := nothing, nothing
			if id != nil {
				gotID = string(*id)
			}
			if roles != nil {
				gotRoles = fmt.Sprint(*roles)
			}
			if gotID != c.etcdID || gotRoles != c.roles || status.Reason != c.want {
				t.Errorf("%s: got the ID %q, the roles %s and the reason %q", name, gotID, gotRoles, status.Reason)
			}
		})
	}
}
