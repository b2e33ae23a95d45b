package nodeapi

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/membership/membershiptest"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/services/node/power"
)

// etcdServices has etcd, two services that it needs, and one that needs it.
type etcdServices struct{ fakeServices }

func (etcdServices) Statuses() ([]graph.Status, <-chan struct{}) {
	return []graph.Status{
		{Name: "trust"},
		{Name: "seat", Needs: []string{"trust"}},
		{Name: etcd.Name, Needs: []string{"seat"}},
		{Name: "steward", Needs: []string{etcd.Name}},
	}, nil
}

func (etcdServices) Restart(string) error { return nil }

func controllerWith(t *testing.T, cache *membership.Cache) *server {
	peers, provider := graphtest.Given("follower", &peerapi.Node{MemberCache: cache})
	serving := make(chan context.Context, 1)
	graphtest.Run(t, provider, graph.Service{Name: "node-api", Watches: graph.Keys(peers), Run: handOver(serving)})
	synctest.Wait()
	return &server{api: API{Peers: peers, Services: etcdServices{}, Power: make(power.Switch, 1)}, service: <-serving}
}

func TestTwoControllersThatAreAskedAtOnceDoNotBothStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := membershiptest.New(t, "abc")
		a, b := controllerWith(t, all["a"]), controllerWith(t, all["b"])
		var asking sync.WaitGroup
		var shutdownErr error
		asking.Go(func() { _, _ = a.Reboot(t.Context(), &nodev1.RebootRequest{}) })
		asking.Go(func() { _, shutdownErr = b.Shutdown(t.Context(), &nodev1.ShutdownRequest{}) })
		asking.Wait()
		if len(a.api.Power) != 1 || len(b.api.Power) != 0 || reason.Of(shutdownErr) != reason.RestartLocked {
			t.Fatalf("a stops: %d, b stops: %d, with %v", len(a.api.Power), len(b.api.Power), shutdownErr)
		}
		if got := restartLock(all["b"].View()); got != "a holds the restart lock for a reboot" {
			t.Errorf("the status of b says %q", got)
		}
		if _, err := b.Shutdown(t.Context(), &nodev1.ShutdownRequest{Force: true}); len(b.api.Power) != 1 {
			t.Errorf("it cannot be forced: %v", err)
		}
	})
}

func TestOnlyARestartThatStopsEtcdTakesTheLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := membershiptest.New(t, "abc")
		a, b := controllerWith(t, all["a"]), controllerWith(t, all["b"])
		expect := func(s *server, name string, force bool, want reason.Code) {
			t.Helper()
			time.Sleep(time.Second)
			_, err := s.RestartService(t.Context(), &nodev1.RestartServiceRequest{Name: name, Force: force})
			if reason.Of(err) != want {
				t.Errorf("a restart of %s should give %q: %v", name, want, err)
			}
		}
		expect(a, "trust", false, "")
		expect(b, "steward", false, "")
		expect(b, etcd.Name, false, reason.RestartLocked)
		all.SetEtcd("a", false)
		all.SetEtcd("a", true)
		all.SetEtcd("c", false)
		expect(b, "seat", false, reason.QuorumAtRisk)
		expect(b, "seat", true, "")
	})
}
