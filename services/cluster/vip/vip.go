// Package vip holds the cluster's virtual IP on the lead controller.
package vip

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/network/floating"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// announceEvery bounds how long the LAN sends to the wrong machine. A controller that returns from a partition may
// take the address until it hears from the lead, and a router remembers the last claim, or one that it was cut off with, for hours.
const announceEvery = 2 * time.Second

// Service is the service "virtual-ip".
func Service(
	names *graph.Value[nodeconfig.Names],
	book *graph.Value[*membership.Cache],
	address *graph.Value[netip.Addr],
	seat graph.Key,
) graph.Service {
	return graph.Service{
		Name:  "virtual-ip",
		Needs: graph.Keys(names, book, address, seat),
		Run: func(ctx context.Context) (err error) {
			virtual, _ := netip.ParseAddr(names.Get(ctx).VirtualIP) // invalid if there is none
			if graph.Ready(ctx); !virtual.IsValid() {
				graph.Describe(ctx, "none is configured")
				return nil
			}
			hold := func(wanted ...netip.Addr) error {
				return floating.Hold(ctx, []netip.Prefix{ranges.Single(virtual)}, wanted, address.Get(ctx))
			}
			defer func() { err = errors.Join(err, hold()) }()
			go func() {
				for graph.Sleep(ctx, announceEvery) {
					floating.Repeat(virtual)
				}
			}()
			holding := false
			for view := range book.Get(ctx).Views(ctx) {
				switch lead := view.Active == view.Self; {
				case lead && !holding:
					holding, err = true, hold(virtual)
					graph.Describe(ctx, "holds "+virtual.String())
				case !lead && holding:
					holding, err = false, hold()
					graph.Describe(ctx, "standing by")
				}
				if err != nil {
					return err
				}
			}
			return nil
		},
	}
}
