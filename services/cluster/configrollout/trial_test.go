package configrollout

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// A scene is a node with the one service "s", as it is at one moment of a trial.
type scene struct {
	state    graph.State
	restarts int
	hasPeer  bool
	confirms bool
}

// runTrial tries a change on a node that goes from one scene to another, and returns the verdict and how long it took.
func runTrial(t *testing.T, disturbed string, before, after scene) (time.Duration, error) {
	list := membership.List{Members: map[string]*membership.Member{"peer": {Name: "peer"}}}
	tr := trial{
		cache:        membership.NewCache("a", pki.Certificate{}, list),
		confirmation: &Confirmation{},
		slowdown:     1,
		revision:     2,
	}
	enter := func(s scene) {
		tr.statuses = func() ([]graph.Status, <-chan struct{}) {
			return []graph.Status{{Name: "s", State: s.state, Restarts: s.restarts}}, nil
		}
		tr.cache.SetPresence("peer", nil)
		if s.hasPeer {
			tr.cache.SetPresence("peer", &membership.Presence{})
		}
	}
	enter(before)
	tr.prepare(t.Context(), time.Now(), []string{disturbed})
	enter(after)
	if after.confirms {
		time.AfterFunc(20*time.Second, func() { tr.confirmation.Give(2) })
	}
	began := time.Now()
	err := tr.judge(t.Context())
	return time.Since(began).Truncate(time.Second), err
}

func TestAChangeIsKeptOnlyIfTheNodeIsNoWorseOff(t *testing.T) {
	const network = nodeconfig.NetworkService
	alone, withPeer := scene{state: graph.Running}, scene{state: graph.Running, hasPeer: true}
	failing := scene{state: graph.Failed, restarts: maxRestarts}
	for name, c := range map[string]struct {
		disturbed     string
		before, after scene
		kept          bool
		took          time.Duration
	}{
		"healthy":                    {"s", alone, alone, true, 2 * holdTime},
		"keeps failing":              {"s", alone, failing, false, 0},
		"never gets ready":           {"s", alone, scene{state: graph.Starting}, false, healthDeadline},
		"was broken before":          {"s", failing, failing, true, 2 * holdTime},
		"loses its peer by chance":   {"s", withPeer, alone, true, 2 * holdTime},
		"new network, with its peer": {network, withPeer, withPeer, true, 2 * holdTime},
		"new network, cut off":       {network, withPeer, alone, false, contactDeadline},
		"new network, not confirmed": {network, alone, alone, false, 2*holdTime + contactDeadline/2},
		"new network, confirmed": {
			network, alone, scene{state: graph.Running, confirms: true}, true, 20 * time.Second,
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			if took, err := runTrial(t, c.disturbed, c.before, c.after); (err == nil) != c.kept || took != c.took {
				t.Errorf("%s: after %s the verdict is %v", name, took, err)
			}
		})
	}
}
