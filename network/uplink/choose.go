package uplink

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/keelson-os/keelson/base/graph"
)

// Choose is the service "address". It picks the address that the machine goes
// by. Both of its values outlast a lease, so an outage of the DHCP server restarts nothing.
func Choose(leases *graph.Value[Leases], state *graph.Value[State], address *graph.Value[netip.Addr]) graph.Service {
	return graph.Service{
		Name:     "address",
		Watches:  graph.Keys(leases),
		Provides: graph.Keys(state, address),
		Run: func(ctx context.Context) error {
			var shown State
			for held, up := range leases.Watch(ctx) {
				now := held.merge(shown.Primary, held.plan.Subnet)
				switch {
				case !up || !held.plan.Known:
					continue
				case !now.Primary.IsValid():
					graph.Trouble(
						ctx,
						fmt.Errorf(
							"none of this machine's addresses, %s, is in the nodes' subnet %s",
							now.Addresses,
							held.plan.Subnet,
						),
					)
					continue
				}
				// Even if it is the same, a link that was set up again may have lost others' routes.
				state.Provide(ctx, now)
				if now.Primary != shown.Primary || now.Link != shown.Link {
					address.Provide(ctx, now.Primary)
				}
				shown = now
				graph.Describe(ctx, now.Primary.String())
				graph.Ready(ctx)
			}
			return nil
		},
	}
}
