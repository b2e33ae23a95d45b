package configrollout

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

func TestTheDriverRollsOutAsLeaderAndDeclaresOnlyWhatIsInForce(t *testing.T) {
	const file = "apiVersion: keelson/v1\nkind: Cluster\nname: lab\n"
	first, err := config.Parse("first", []byte(file))
	etcdtest.Check(t, err)
	first.SetDefaults()
	self := &membership.Member{Name: "a", Roles: []string{config.Controller}}
	list := membership.List{Members: map[string]*membership.Member{"a": self}}
	cache := membership.NewCache("a", pki.Certificate{}, list)
	store, err := Open(t.Context(), etcdtest.Alone(t).Dial(), cache, pki.Keyring{pki.NewClusterKey()}, first)
	etcdtest.Check(t, err)

	loop := &driverLoop{store: store, out: graph.NewValue[kubelink.Declared]("declared"), slowdown: 1}
	var declared atomic.Int64
	graphtest.Run(t,
		graph.Service{Name: "rollout", Provides: graph.Keys(loop.out), Run: loop.run},
		graph.Service{Name: "reader", Needs: graph.Keys(loop.out), Run: func(ctx context.Context) error {
			declared.Store(loop.out.Get(ctx).Revision)
			return nil
		}})
	await := func(assigned, inForce int64, report nodeconfig.Report) {
		t.Helper()
		graphtest.Eventually(t, time.Minute, func() error {
			a, err := store.Pull(t.Context(), self, report)
			etcdtest.Check(t, err)
			h, err := store.Head(t.Context())
			etcdtest.Check(t, err)
			announced := cache.View().Presence["a"].Config == h.version
			if a.Revision != assigned || declared.Load() != inForce || !announced {
				return fmt.Errorf("%d is assigned, and %d declared; the head is %+v", a.Revision, declared.Load(), h)
			}
			return nil
		})
	}
	for _, number := range []int64{2, 3} { // The second shows that it listens to the members again after a rollout.
		cache.Report(func(p *membership.Presence) { p.Leader = "b" })
		_, err = store.Apply(t.Context(), Change{Text: fmt.Appendf(nil, "%sbackups: {keep: %d}\n", file, number)})
		etcdtest.Check(t, err)
		if _, err := store.Apply(t.Context(), Change{}); reason.Of(err) != reason.RolloutInProgress {
			t.Errorf("a second change at once: %v", err)
		}
		await(number-1, number-1, nodeconfig.Report{Revision: number - 1})
		cache.Report(func(p *membership.Presence) { p.Leader = "a" })
		await(number, number-1, nodeconfig.Report{Revision: number - 1})
		await(number, number, nodeconfig.Report{Revision: number})
	}
}
