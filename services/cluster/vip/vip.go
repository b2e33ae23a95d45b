// Package vip puts the cluster's virtual IP on the active controller, and moves it when another becomes active.
package vip

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/network/floating"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// announceInterval limits how long the LAN sends to the wrong machine. A controller that returns from a partition may
// take the address until it hears from the active one, and a router can remember the last announcement for hours.
const announceInterval = 2 * time.Second

// Service declares the service "virtual-ip". It runs only while the value controller is provided.
func Service(
	names *graph.Value[nodeconfig.Names],
	cache *graph.Value[*membership.Cache],
	address *graph.Value[netip.Addr],
	controller graph.Key,
) graph.Service {
	return graph.Service{
		Name:        "virtual-ip",
		Description: "Holds the cluster's virtual IP on the active controller",
		Reason:      reason.VirtualIPFailed,
		Needs:       graph.Keys(names, cache, address, controller),
		Run: func(ctx context.Context) error {
			return run(ctx, names.Get(ctx).VirtualIP, address.Get(ctx), cache.Get(ctx))
		},
	}
}

func run(ctx context.Context, configured string, own netip.Addr, cache *membership.Cache) error {
	graph.Ready(ctx)
	virtual, _ := netip.ParseAddr(configured) // It is invalid if none is configured.
	if !virtual.IsValid() {
		graph.Describe(ctx, "none is configured")
		return nil
	}
	go func() {
		for retry.Sleep(ctx, announceInterval) {
			floating.Repeat(virtual)
		}
	}()
	return holdWhileActive(ctx, cache, virtual, func(wanted ...netip.Addr) error {
		return floating.Hold(ctx, []netip.Prefix{ranges.Single(virtual)}, wanted, own)
	})
}

// holdWhileActive calls hold with the address when this node becomes active, and with none when it ceases to be.
// However it ends, it gives the address up.
func holdWhileActive(
	ctx context.Context, cache *membership.Cache, virtual netip.Addr, hold func(...netip.Addr) error,
) (err error) {
	defer func() { err = errors.Join(err, hold()) }()
	holding := false
	for view := range cache.Views(ctx) {
		active := view.Active == view.Self
		switch {
		case active && !holding:
			err = hold(virtual)
			graph.Describe(ctx, "holds "+virtual.String())
		case !active && holding:
			err = hold()
			graph.Describe(ctx, "standing by")
		}
		if err != nil {
			return err
		}
		holding = active
	}
	return nil
}
