// Package virtualip holds the cluster's virtual IP on the lead controller.
package virtualip

import (
	"context"
	"errors"
	"net/netip"

	"github.com/keelson-os/keelson/network/floating"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/membership"
	"github.com/keelson-os/keelson/services/settings"
)

// Service is the service "virtual-ip".
func Service(names *graph.Value[settings.Names], book *graph.Value[*membership.Book], address *graph.Value[netip.Addr], seat graph.Key) graph.Service {
	return graph.Service{Name: "virtual-ip", Needs: graph.Keys(names, book, address, seat), Run: func(ctx context.Context) (err error) {
		virtual, _ := netip.ParseAddr(names.Get(ctx).VirtualIP) // invalid if there is none
		if graph.Ready(ctx); !virtual.IsValid() {
			graph.Describe(ctx, "none is configured")
			return nil
		}
		hold := func(wanted ...netip.Addr) error {
			return floating.Hold(ctx, []netip.Prefix{ranges.Single(virtual)}, wanted, address.Get(ctx))
		}
		defer func() { err = errors.Join(err, hold()) }()
		holding := false
		for view := range book.Get(ctx).Views(ctx) {
			switch lead := view.Lead == view.Self; {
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
	}}
}
