package carotation

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/membership/membershiptest"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/services/node/identity"
)

func TestAControllerTakesItsStepOnlyWithTheRestartLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		list := membershiptest.Apart("abc")["a"].View().List
		list.Keys.Rotation = membership.Rotation{Step: 1, Stage: membership.TrustBoth}
		cache := membership.NewCache("a", pki.Certificate{}, list)
		for name := range list.Members {
			cache.SetPresence(name, &membership.Presence{Quorate: true})
		}
		// This identity has no key, so a step that gets past the lock fails before it writes anything.
		var p Participant
		var id, peers graph.Service
		p.Current, id = graphtest.Given("identity", &identity.Identity{Cluster: config.Cluster{Slowdown: 1}})
		p.Peers, peers = graphtest.Given("peers", &peerapi.Node{MemberCache: cache})
		run := func(ctx context.Context) error { return reconcile.Loop{Step: p.step}.Run(ctx) }
		g := graphtest.Run(t, id, peers, graph.Service{Name: Name, Needs: graph.Keys(p.Current, p.Peers), Run: run})

		for _, c := range []struct {
			b    membership.Presence
			want string
		}{
			{membership.Presence{Quorate: true, Claim: membership.Claim{ID: "1", Purpose: "x"}}, "b holds the restart"},
			{membership.Presence{}, "etcd would lose its quorum"}, // It is connected, but its etcd is down.
			{membership.Presence{Quorate: true}, ""},
		} {
			cache.SetPresence("b", &c.b)
			time.Sleep(5*attemptPause + attemptPause/2)
			synctest.Wait()
			all, _ := g.Statuses()
			s, _ := graph.Find(all, Name)
			if why, waits := strings.CutPrefix(s.Detail, "it does not restart yet: "); waits != (c.want != "") ||
				!strings.HasPrefix(why, c.want) {
				t.Errorf("beside %+v it says %q", c.b, s.Detail)
			}
		}
		if claim := cache.View().Presence["a"].Claim; claim.ID != "" {
			t.Errorf("a step that failed has left the claim %+v", claim)
		}
	})
}
