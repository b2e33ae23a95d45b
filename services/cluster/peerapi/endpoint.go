package peerapi

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// firstSearch is how long a node is without controllers before it asks the endpoint, times the slowdown. By then they
// have given up the connections of its last boot. Until then they would take a call from the balancer's address for a
// clone's.
const firstSearch = 5 * time.Second

// isLost reports whether a node should be connected to some other controller, and is to none.
func isLost(v membership.View) bool {
	others := v.Where(func(m *membership.Member) bool { return m.InEtcd() && m.Name != v.Self })
	return !v.Removed && v.Records[v.Self] != nil && len(followedControllers(v)) == 0 &&
		(len(others) > 0 || v.HasNoList())
}

// Search asks at the cluster's endpoint where the controllers are, whenever the node reaches none, until ctx ends. All
// that it knew may have been replaced while it was off. endpoint returns a host, or "" if the cluster has none.
func (n *Node) Search(ctx context.Context, endpoint func() string, log *slog.Logger) {
	defer graph.Contain(ctx)
	for v := range n.MemberCache.Views(ctx) {
		if isLost(v) {
			n.searchUntilFound(ctx, endpoint, log)
		}
	}
}

// searchUntilFound logs a failure only if that differs from the last.
func (n *Node) searchUntilFound(ctx context.Context, endpoint func() string, log *slog.Logger) {
	const longestPause = 30 * time.Second
	first, logged := firstSearch*time.Duration(max(n.Identity.Cluster.Slowdown, 1)), ""
	for pause := first; retry.Sleep(ctx, pause); pause = max(first, min(2*pause, longestPause)) {
		if !isLost(n.MemberCache.View()) {
			return
		}
		host := endpoint()
		if host == "" {
			continue
		}
		err := n.askEndpoint(ctx, host)
		if err == nil {
			log.Info("found a controller", "endpoint", host)
		} else if ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			log.Warn("found no controller: "+logged, "endpoint", host)
		}
	}
}

// askEndpoint tries the host's addresses in random order, since a name may also stand for each of the controllers.
func (n *Node) askEndpoint(ctx context.Context, host string) error {
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip4", host)
	if failure, ok := errors.AsType[*net.DNSError](err); ok && !failure.IsNotFound {
		return errors.New("its name cannot be looked up") // The cause has a port, which differs each time.
	}
	rand.Shuffle(len(addresses), func(i, j int) { addresses[i], addresses[j] = addresses[j], addresses[i] })
	for _, address := range addresses {
		if err = n.exchangeRecords(ctx, address.Unmap()); err == nil {
			return nil
		}
	}
	return err
}

// preferIPv4 returns the first IPv4 address, or else the first, or else none.
func preferIPv4(addresses []netip.Addr) netip.Addr {
	var chosen netip.Addr
	for _, address := range addresses {
		if !chosen.IsValid() || address.Is4() && !chosen.Is4() {
			chosen = address
		}
	}
	return chosen
}
