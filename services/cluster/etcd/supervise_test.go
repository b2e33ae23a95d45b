package etcd

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
)

func TestAMembersHealthBecomesItsServicesState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var condemned Damage
		var quorate atomic.Bool
		talker := &talker{
			config:   Config{DataDir: t.TempDir(), Slowdown: 1},
			member:   Member{Condemn: func(d Damage) { condemned = d }},
			value:    graph.NewValue[Member]("etcd"),
			revision: new(atomic.Int64),
			report:   func(yes bool, _ string) { quorate.Store(yes) },
		}
		reports := make(chan Health)
		receive := func() (Health, error) {
			select {
			case h := <-reports:
				return h, nil
			case <-t.Context().Done():
				return Health{}, io.EOF
			}
		}
		run := func(ctx context.Context) error { return talker.follow(ctx, receive) }
		g := graphtest.Run(t, graph.Service{Name: Name, Provides: graph.Keys(talker.value), Run: run})
		expect := func(state graph.State, code reason.Code) {
			t.Helper()
			synctest.Wait()
			all, _ := g.Statuses()
			if all[0].State != state || all[0].Reason != code || quorate.Load() != (state == graph.Running) {
				t.Errorf("the status is %+v, and quorate is %t; want %s, %q", all[0], quorate.Load(), state, code)
			}
		}

		reports <- Health{Trouble: "learning", Reason: reason.EtcdCatchingUp, Revision: 3}
		expect(graph.Starting, reason.EtcdCatchingUp)
		reports <- Health{Leader: "a", Revision: 7}
		expect(graph.Running, "")
		time.Sleep(3 * heartbeat)
		expect(graph.Degraded, reason.EtcdUnresponsive)
		reports <- Health{Trouble: "alone", Reason: reason.EtcdNoQuorum, Revision: 7}
		expect(graph.Degraded, reason.EtcdNoQuorum)
		reports <- damagedHealth("rotten")
		synctest.Wait()
		if condemned != "rotten" || talker.revision.Load() != 7 {
			t.Errorf("the damage is %q, and the revision %d", condemned, talker.revision.Load())
		}
	})
}

func TestOnlyAMemberWithPeersIsRebuilt(t *testing.T) {
	for hasPeers, want := range map[bool]reason.Code{true: reason.EtcdDamaged, false: reason.EtcdNeedsRestore} {
		if err := Strayed.explain(hasPeers, t.TempDir()); reason.Of(err) != want {
			t.Errorf("%q has the code %q, want %q", err, reason.Of(err), want)
		}
	}
}

func TestOtherPanicsOfEtcdAreNoDamage(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("the logger did not panic")
		}
	}()
	newLogger(func(d Damage) { t.Errorf("it reports %q", d) }).Panic("tocommit(9) is out of range")
}
