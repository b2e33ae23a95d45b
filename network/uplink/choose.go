package uplink

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
)

// Choose returns the service "address", which picks the machine's primary address: the one that other nodes and
// Kubernetes know it by. Both of its values outlast a lease, so an outage of the DHCP server restarts nothing.
func Choose(leases *graph.Value[Leases], state *graph.Value[State], address *graph.Value[netip.Addr]) graph.Service {
	run := func(ctx context.Context) error {
		awaitEarlierLinks(ctx, leases)
		var provided State
		for held, up := range leases.Watch(ctx) {
			if !up || !held.plan.Known {
				continue
			}
			now := held.merge(provided.Primary, held.plan.Subnet)
			if !now.Primary.IsValid() {
				graph.Trouble(ctx, noAddressIn(held.plan.Subnet, now.Addresses))
				continue
			}
			now.IPv6 = held.pickIPv6(now.Link, provided.IPv6)
			// The state is provided even if it is the same: a link that was set up again may have lost the routes
			// that other services put on it.
			state.Provide(ctx, now)
			if now.Primary != provided.Primary || now.Link != provided.Link {
				address.Provide(ctx, now.Primary)
			}
			provided = now
			graph.Describe(ctx, now.Primary.String())
			graph.Ready(ctx)
		}
		return nil
	}
	return graph.Service{
		Name:        "address",
		Description: "Picks the address that other nodes know this one by",
		Reason:      reason.NetworkSetupFailed,
		Watches:     graph.Keys(leases),
		Provides:    graph.Keys(state, address),
		Run:         run,
	}
}

// headStart is how long the first choice waits for the lease of a link that comes before the best one so far.
const headStart = 2 * time.Second

// awaitEarlierLinks keeps a machine with several networks from going by whichever DHCP server is the quickest.
func awaitEarlierLinks(ctx context.Context, leases *graph.Value[Leases]) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var deadline *time.Timer
	for held, up := range leases.Watch(ctx) {
		if !up || !held.plan.Known {
			continue
		}
		_, best := pickPrimary(held.byLink, netip.Addr{}, netip.Prefix{})
		if held.plan.Subnet.IsValid() || len(held.asking) == 0 || held.asking[0] > best {
			return
		}
		if deadline == nil {
			deadline = time.AfterFunc(headStart, cancel)
		}
	}
}

func noAddressIn(subnet netip.Prefix, addresses []netip.Prefix) error {
	err := fmt.Errorf("none of this machine's addresses, %s, is in the nodes' subnet %s", addresses, subnet)
	return reason.NoAddressInSubnet.Wrap(err)
}
