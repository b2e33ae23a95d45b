// Package firewall closes the node, and what lies behind it, to all that its roles and its configuration do not open.
//
// It tells the LAN from pods by the link that a packet arrives on: see [layout.UplinkGroup]. That holds with any CNI
// plugin, whatever its address ranges.
package firewall

import (
	"bytes"
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// baseTimeout is how long the network waits for the base rules at most.
const baseTimeout = time.Minute

// Guarded says that the base rules are in force, or have failed to load. The node API must answer either way.
type Guarded struct{}

// Closed says that the node's own rules are in force.
type Closed struct{}

// A Firewall is one node's.
type Firewall struct {
	run func(ctx context.Context, input []byte, name string, args ...string) ([]byte, error)
	// stale holds a token once something that the rules depend on has changed.
	stale chan struct{}

	// loading keeps the base rules from replacing any others.
	loading sync.Mutex
	loaded  []byte

	mu            sync.Mutex
	serviceRanges []netip.Prefix
}

// New returns a firewall that starts nft through run.
func New(run func(ctx context.Context, input []byte, name string, args ...string) ([]byte, error)) *Firewall {
	return &Firewall{run: run, stale: make(chan struct{}, 1)}
}

func (f *Firewall) markStale() {
	select {
	case f.stale <- struct{}{}:
	default:
	}
}

// SetServiceRanges takes those of the cluster's ServiceCIDR objects, which may be more than the configuration's.
func (f *Firewall) SetServiceRanges(all []netip.Prefix) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.serviceRanges = all
	f.markStale()
}

func (f *Firewall) furtherServiceRanges() []netip.Prefix {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.serviceRanges
}

// load replaces the rules in one transaction. Those of the base replace none.
func (f *Firewall) load(ctx context.Context, drivers *modules.Index, rules []byte, isBase bool) error {
	f.loading.Lock()
	defer f.loading.Unlock()
	if bytes.Equal(rules, f.loaded) || isBase && f.loaded != nil {
		return nil
	}
	if err := drivers.Load("nft_ct", "nft_limit", "nft_connlimit", "nft_reject_ipv4"); err != nil {
		return err
	}
	if _, err := f.run(ctx, rules, "nft", "-f", "-"); err != nil {
		return err
	}
	f.loaded = rules
	return nil
}

// Base is the service "firewall-base". Its rules depend on nothing, so they are there before the first link is up.
func (f *Firewall) Base(drivers *graph.Value[*modules.Index], out *graph.Value[Guarded]) graph.Service {
	run := func(ctx context.Context) error {
		provide := sync.OnceFunc(func() { out.Provide(ctx, Guarded{}) })
		_, err := graph.Persist(ctx, func() (Guarded, error) {
			defer provide()
			attempt, cancel := context.WithTimeout(ctx, baseTimeout)
			defer cancel()
			return Guarded{}, f.load(attempt, drivers.Get(ctx), facts{}.rules(), true)
		})
		return err
	}
	return graph.Service{Name: "firewall-base", Needs: graph.Keys(drivers), Provides: graph.Keys(out), Run: run}
}

// Values are the edges of the service "firewall".
type Values struct {
	Drivers     *graph.Value[*modules.Index]
	Identity    *graph.Value[*identity.Identity]
	MemberCache *graph.Value[*membership.Cache]
	Settings    *graph.Value[nodeconfig.Firewall]
	Closed      *graph.Value[Closed]
}

// Service is the service "firewall". Its rules stay when it stops, and when new ones cannot be loaded.
// It does not wait for the settings, since a node that has lost those needs etcd's port to get them back.
func (f *Firewall) Service(v Values) graph.Service {
	var wanted nodeconfig.Firewall // as last known, also to the next run
	history := controllerHistory{}
	run := func(ctx context.Context) error {
		go func() {
			defer graph.Contain(ctx)
			for range graph.Changes(ctx, v.Settings) {
				f.markStale()
			}
		}()
		id := v.Identity.Get(ctx)
		foreign := id.Cluster.Kubernetes.PodNetwork == config.PodNetworkNone
		if foreign {
			if err := followRoutes(ctx, f.markStale); err != nil {
				return err
			}
		}
		provide := sync.OnceFunc(func() { v.Closed.Provide(ctx, Closed{}) })
		for ctx.Err() == nil {
			if now, known := v.Settings.Peek(ctx); known {
				wanted = now
			}
			began := time.Now()
			view, changed := v.MemberCache.Get(ctx).Watch()
			_, err := graph.Persist(ctx, func() (Closed, error) {
				known, err := gather(id, view, wanted, f.furtherServiceRanges())
				if err != nil {
					return Closed{}, err
				}
				known.formerControllers = history.update(known.controllers)
				return Closed{}, f.load(ctx, v.Drivers.Get(ctx), known.rules(), false)
			})
			if err != nil {
				return err
			}
			provide()
			graph.Rest(ctx, began)
			select {
			case <-changed:
			case <-f.stale:
			case <-ctx.Done():
			}
		}
		return nil
	}
	return graph.Service{
		Name:     "firewall",
		Needs:    graph.Keys(v.Drivers, v.Identity, v.MemberCache),
		Watches:  graph.Keys(v.Settings),
		Provides: graph.Keys(v.Closed),
		Run:      run,
	}
}
