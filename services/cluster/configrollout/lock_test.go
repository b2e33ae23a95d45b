package configrollout

import (
	"context"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/membership/membershiptest"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

type fixedSource nodeconfig.Assignment

func (s fixedSource) Settings(context.Context, nodeconfig.Report) (*nodeconfig.Assignment, error) {
	return new(nodeconfig.Assignment(s)), nil
}

// pullChange runs the service "config" of a controller, for which the cluster has revision 2.
func pullChange(
	t *testing.T, cache *membership.Cache, change func(*nodeconfig.Assignment),
) (*nodeconfig.Applier, *graph.Graph) {
	a := nodeconfig.Assignment{Kubernetes: nodeconfig.Kubernetes{ControlPlane: &nodeconfig.ControlPlane{}}}
	path := filepath.Join(t.TempDir(), "settings")
	if err := nodeconfig.JoinAt(path, a, config.Network{}); err != nil {
		t.Fatal(err)
	}
	applier, err := nodeconfig.Open(path, func(_, _ nodeconfig.Assignment) {})
	if err != nil {
		t.Fatal(err)
	}
	a.Revision = 2
	change(&a)
	p := Puller[fixedSource]{
		Statuses:     func() ([]graph.Status, <-chan struct{}) { return nil, nil },
		Confirmation: &Confirmation{},
		Store:        graph.NewValue[*Store]("the store"),
	}
	var id, settings, members, source graph.Service
	p.Identity, id = graphtest.Given("identity", &identity.Identity{Cluster: config.Cluster{Slowdown: 1}})
	p.Settings, settings = graphtest.Given("settings", applier)
	p.MemberCache, members = graphtest.Given("members", cache)
	p.Source, source = graphtest.Given("source", fixedSource(a))
	noStore := graph.Service{Name: "store", Provides: graph.Keys(p.Store), Run: func(ctx context.Context) error {
		p.Store.Decline(ctx, "it asks another controller")
		return nil
	}}
	return applier, graphtest.Run(t, id, settings, members, source, noStore, p.Service())
}

func TestAChangeThatCanStopEtcdWaitsForTheLockAndHoldsItThroughItsTrial(t *testing.T) {
	for name, change := range map[string]func(*nodeconfig.Assignment){
		"the quota":   func(a *nodeconfig.Assignment) { a.Consensus.QuotaMiB = 64 },
		"etcd's disk": func(a *nodeconfig.Assignment) { a.Disks = []config.Disk{{Name: "d", Use: config.ForEtcd}} },
		"the network": func(a *nodeconfig.Assignment) { a.Network.Subnet = "192.0.2.0/24" },
	} {
		synctest.Test(t, func(t *testing.T) {
			all := membershiptest.New(t, "abc")
			reboot := membership.Outage{Kind: membership.Reboot, Purpose: "a reboot"}
			hold, err := all["b"].TakeLock(t.Context(), reboot)
			if err != nil {
				t.Fatal(err)
			}
			settings, g := pullChange(t, all["a"], change)
			time.Sleep(time.Minute)
			statuses, _ := g.Statuses()
			if s, _ := graph.Find(statuses, PullerName); s.Reason != reason.RestartLocked {
				t.Errorf("%s: while b reboots, a has revision %d: %+v", name, settings.Current().Revision, s)
			}
			hold.Release()
			time.Sleep(3 * time.Second)
			if err := all["c"].View().CheckOutage("c", reboot); settings.Report().Trying != 2 || err == nil {
				t.Errorf("%s: a reports %+v, and c may reboot: %v", name, settings.Report(), err)
			}
			time.Sleep(time.Minute)
			if err := all["c"].View().CheckOutage("c", reboot); settings.Report().Revision != 2 || err != nil {
				t.Errorf("%s: in the end a reports %+v, and c gets %v", name, settings.Report(), err)
			}
		})
	}
}

func TestWithAControllerDownOnlyChangesThatLeaveEtcdAloneGoAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := membershiptest.New(t, "abc")
		all.SetEtcd("c", false)
		time.Sleep(time.Second)
		quota, _ := pullChange(t, all["a"], func(a *nodeconfig.Assignment) { a.Consensus.QuotaMiB = 64 })
		gates, _ := pullChange(t, all["b"], func(a *nodeconfig.Assignment) { a.Kubernetes.ExternalCloud = true })
		time.Sleep(time.Minute)
		if quota.Current().Revision != 0 || gates.Current().Revision != 2 {
			t.Errorf("the reports are %+v and %+v", quota.Report(), gates.Report())
		}

		waiting := participant{name: "a", disturbed: true}
		waiting.obstacle = obstacle(all["b"].View(), "a", []string{nodeconfig.ConsensusService})
		_, cause := Head{Base: 1, Target: 2}.judgeWave([]participant{waiting}, true)
		if !strings.HasPrefix(cause, "a could not take it in time: etcd would lose its quorum") {
			t.Errorf("the rollout is undone because %q", cause)
		}
	})
}

func TestAControllerWhoseEtcdIsDownGetsAChangeFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := membershiptest.New(t, "abc")
		all.SetEtcd("c", false)
		time.Sleep(time.Second)
		var nodes []participant
		for _, name := range []string{"a", "b", "c"} {
			p := participant{name: name, controller: true, connected: true, disturbed: true}
			p.obstacle = obstacle(all["a"].View(), name, []string{nodeconfig.EtcdDiskService})
			nodes = append(nodes, p)
		}
		h := Head{Base: 1, Target: 2}
		if wave := strings.Join(h.nextWave(nodes), " "); wave != "c" {
			t.Errorf("the change may mend c, and goes to %q, which has to wait for c", wave)
		}
		nodes[2].connected = false
		if wave := strings.Join(h.nextWave(nodes), " "); wave != "a" {
			t.Errorf("with c disconnected, the change goes to %q, and should wait at a", wave)
		}
	})
}
