package membership

import (
	"context"
	"fmt"
	"net/netip"
	"testing"
	"testing/synctest"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/network/hosts"
	"github.com/keelson-os/keelson/network/mesh"
)

// published returns the status of "membership" on a node that starts with a view, and its publisher.
func published(t *testing.T, v View) (graph.Status, publisher) {
	out := Tracker{
		EtcdID: graph.NewValue[EtcdID]("id"),
		Roles:  graph.NewValue[Roles]("roles"),
		Hosts:  graph.NewValue[hosts.Peers]("hosts"),
		Mesh:   graph.NewValue[mesh.Peers]("mesh"),
	}
	p := publisher{out: out, usableIPv6: func(a netip.Addr) netip.Addr { return a }}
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
	return all[0], p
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
			status, p := published(t, v)
			id, roles := p.etcdID, p.roles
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

func TestAMemberAttractsNoTrafficByAnnouncingAnothersIPv6Address(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := viewOf("ab", "a")
		v.Records = map[string]*Record{"a": {}}
		for name, address := range map[string]string{
			"b": "fd00::1", "c": "fd00::1", "d": "fd00::2", "e": "fd00::2", "f": "fd00::3",
		} {
			if v.Members[name] == nil {
				v.Members[name] = &Member{Name: name}
			}
			v.Records[name] = &Record{Endpoint: Endpoint{IPv6: netip.MustParseAddr(address)}}
		}
		_, p := published(t, v)
		var routed []netip.Addr
		for _, peer := range p.mesh.All {
			routed = append(routed, peer.IPv6)
		}
		if got, want := fmt.Sprint(routed), "[fd00::1 invalid IP invalid IP invalid IP fd00::3]"; got != want {
			t.Errorf("the controller b and the workers c to f get %s, want %s", got, want)
		}
	})
}
