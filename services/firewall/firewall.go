// Package firewall closes the node to all that its roles and its configuration do not open.
//
// It filters only what is addressed to the node itself. NodePorts, hostPorts and load balancers are translated before that.
package firewall

import (
	"bytes"
	"context"
	"time"

	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/membership"
	"github.com/keelson-os/keelson/services/process"
	"github.com/keelson-os/keelson/services/settings"
)

// Closed says that the rules are in force.
type Closed struct{}

// Firewall is the service "firewall".
type Firewall struct {
	Reaper   *process.Reaper
	Drivers  *graph.Value[*modules.Index]
	Identity *graph.Value[*identity.Identity]
	Book     *graph.Value[*membership.Book]
	Settings *graph.Value[settings.Firewall]
	Closed   *graph.Value[Closed]
}

// Service returns the service. Its rules stay when it stops, and when new ones cannot be loaded.
func (f Firewall) Service() graph.Service {
	return graph.Service{Name: "firewall", Needs: graph.Keys(f.Drivers, f.Identity, f.Book), Watches: graph.Keys(f.Settings), Provides: graph.Keys(f.Closed), Run: f.run}
}

func (f Firewall) run(ctx context.Context) error {
	if err := f.Drivers.Get(ctx).Load("nft_ct", "nft_limit", "nft_connlimit"); err != nil {
		return err
	}
	var loaded []byte
	configured := make(chan struct{}, 1)
	go func() {
		for range graph.Changes(ctx, f.Settings) {
			if len(configured) == 0 {
				configured <- struct{}{}
			}
		}
	}()
	for ctx.Err() == nil {
		own, err := f.Settings.Wait(ctx)
		if err != nil {
			return err
		}
		began := time.Now()
		view, changed := f.Book.Get(ctx).Watch()
		if text := Rules(f.Identity.Get(ctx), view, own.Allow); !bytes.Equal(text, loaded) {
			if _, err := graph.Persist(ctx, func() ([]byte, error) { return f.Reaper.Run(ctx, text, "nft", "-f", "-") }); err != nil {
				return err
			} else if loaded == nil {
				f.Closed.Provide(ctx, Closed{})
			}
			graph.Ready(ctx)
			loaded = text
		}
		graph.Rest(ctx, began)
		select {
		case <-changed:
		case <-configured:
		case <-ctx.Done():
		}
	}
	return nil
}
