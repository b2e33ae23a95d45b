package uplink

import (
	"context"
	"fmt"
	"net/netip"
	"reflect"

	"github.com/keelson-os/keelson/services/graph"
)

// Choose is the service "address". It picks the address that the machine goes
// by. Both of its values outlast a lease, so an outage of the DHCP server restarts nothing.
func Choose(leases *graph.Value[Leases], subnet *graph.Value[netip.Prefix], state *graph.Value[State], address *graph.Value[netip.Addr]) graph.Service {
	return graph.Service{Name: "address", Needs: graph.Keys(subnet), Watches: graph.Keys(leases), Provides: graph.Keys(state, address), Run: func(ctx context.Context) error {
		var shown State
		for held, up := range leases.Watch(ctx) {
			now := merge(held.byLink, shown.Primary, subnet.Get(ctx))
			switch {
			case !up:
				continue
			case !now.Primary.IsValid():
				graph.Trouble(ctx, fmt.Sprintf("none of this machine's addresses, %s, is in the nodes' subnet %s", now.Addresses, subnet.Get(ctx)))
				continue
			case !reflect.DeepEqual(now, shown):
				state.Provide(ctx, now)
			}
			if now.Primary != shown.Primary {
				address.Provide(ctx, now.Primary)
			}
			shown = now
			graph.Describe(ctx, now.Primary.String())
			graph.Ready(ctx)
		}
		return nil
	}}
}
