package watchdog

import (
	"context"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/kernel/modules"
)

// Name is the name of the service that configures the watchdog.
const Name = "watchdog"

// Service returns the service that hands the keeper its settings. The defaults hold until the node has read those, so
// a node whose disks are locked has a watchdog too.
//
// It never fails, since a node without a watchdog is fit to run pods. Its detail is a warning for the node's status.
func (k *Keeper) Service(drivers *graph.Value[*modules.Index], settings *graph.Value[config.Watchdog]) graph.Service {
	return graph.Service{
		Name:        Name,
		Description: "Has the machine reset if its kernel or PID 1 hangs",
		Needs:       graph.Keys(drivers),
		Watches:     graph.Keys(settings),
		Run: func(ctx context.Context) error {
			index := drivers.Get(ctx)
			return k.follow(ctx, settings, func() error { return index.Load(Software) })
		},
	}
}

func (k *Keeper) follow(ctx context.Context, settings *graph.Value[config.Watchdog], loadSoftware func() error) error {
	graph.Ready(ctx)
	var shown state
	step := func(ctx context.Context) (reconcile.Next, error) {
		// Settings that are withdrawn stay in force, or the node would take the device from a pod.
		if wanted, known := settings.Peek(ctx); known || !k.isConfigured() {
			k.configure(wanted, loadSoftware)
		}
		now := k.current()
		if now.doing != shown.doing {
			graph.Log(ctx).Info(now.doing)
		}
		if now.trouble != shown.trouble && now.trouble != "" {
			graph.Log(ctx).Warn(now.trouble)
		}
		graph.Describe(ctx, now.trouble)
		shown = now
		return reconcile.OnChange(), nil
	}
	return reconcile.Loop{Inputs: reconcile.On(graph.Source(ctx, settings), &k.reports), Step: step}.Run(ctx)
}

func (k *Keeper) isConfigured() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.wanted.loadSoftware != nil
}
