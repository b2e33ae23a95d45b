package firewall

import (
	"context"
	"sync"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// baseTimeout is how long the network waits for the base rules at most.
const baseTimeout = time.Minute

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
	return graph.Service{
		Name:        "firewall-base",
		Description: "Closes the node's ports before the first link comes up",
		Reason:      reason.FirewallNotLoaded,
		Needs:       graph.Keys(drivers),
		Provides:    graph.Keys(out),
		Run:         run,
	}
}

// Values are the edges of the service "firewall".
type Values struct {
	Drivers     *graph.Value[*modules.Index]
	Identity    *graph.Value[*identity.Identity]
	MemberCache *graph.Value[*membership.Cache]
	Platform    *graph.Value[config.Platform]
	Settings    *graph.Value[nodeconfig.Firewall]
	Closed      *graph.Value[Closed]
}

// Service is the service "firewall". Its rules stay when it stops, and when new ones cannot be loaded.
// It does not wait for the settings, since a node that has lost those needs etcd's port to get them back.
func (f *Firewall) Service(v Values) graph.Service {
	r := &reconciler{Values: v, firewall: f, history: controllerHistory{}}
	return graph.Service{
		Name:        "firewall",
		Description: "Opens the ports that the node's roles and configuration need",
		Reason:      reason.FirewallNotLoaded,
		Needs:       graph.Keys(v.Drivers, v.Identity, v.MemberCache, v.Platform),
		Watches:     graph.Keys(v.Settings),
		Provides:    graph.Keys(v.Closed),
		Run:         r.run,
	}
}

// A reconciler keeps the rules in step with the membership and the settings. It outlives a run of the service.
type reconciler struct {
	Values
	firewall *Firewall
	settings nodeconfig.Firewall // as last known
	history  controllerHistory
}

func (r *reconciler) run(ctx context.Context) error {
	if r.Identity.Get(ctx).Cluster.Kubernetes.PodNetwork == config.PodNetworkNone {
		if err := followRoutes(ctx, r.firewall.changed.Notify); err != nil {
			return err
		}
	}
	provide := sync.OnceFunc(func() { r.Closed.Provide(ctx, Closed{}) })
	step := func(ctx context.Context) (reconcile.Next, error) {
		_, err := graph.Persist(ctx, func() (Closed, error) { return Closed{}, r.load(ctx) })
		if err == nil {
			provide()
		}
		return reconcile.OnChange(), err
	}
	return reconcile.Loop{
		Inputs:   reconcile.On(r.MemberCache.Get(ctx), graph.Source(ctx, r.Settings), &r.firewall.changed),
		Step:     step,
		Throttle: true,
	}.Run(ctx)
}

func (r *reconciler) load(ctx context.Context) error {
	if settings, known := r.Settings.Peek(ctx); known {
		r.settings = settings
	}
	view := r.MemberCache.Get(ctx).View()
	known, err := gather(r.Identity.Get(ctx), view, r.settings, r.firewall.furtherServiceRanges())
	if err != nil {
		return err
	}
	known.formerControllers = r.history.update(known.controllers)
	known.noMetadata = !r.Platform.Get(ctx).HasMetadataService()
	known.podPorts = r.firewall.declaredPodPorts()
	return r.firewall.load(ctx, r.Drivers.Get(ctx), known.rules(), false)
}
