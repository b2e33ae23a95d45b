// Package localroutes has the machine take packets for ranges that none of its links holds, as the load balancers of
// some clouds require.
//
// The routes are on the loopback link in the kernel's table "local". They so outlast any change to a NIC, and no
// service that lists the machine's addresses sees them.
package localroutes

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/network/ranges"
)

const (
	// protocol marks the routes as this package's. Google's own agent uses the same number.
	protocol = 66
	loopback = 1
	// maxRanges and the shortest prefixes keep a wrong answer from cutting the machine off.
	maxRanges                  = 4096
	shortestIPv4, shortestIPv6 = 16, 64
)

// Set makes these the ranges, in place of those of any earlier call. One that is refused does not stop the others.
func Set(wanted []netip.Prefix) error {
	if len(wanted) > maxRanges {
		return fmt.Errorf("%d ranges are more than the %d that a node takes", len(wanted), maxRanges)
	}
	ours := &netlink.Route{Table: unix.RT_TABLE_LOCAL, Protocol: protocol}
	existing, err := netlink.RouteListFiltered(
		netlink.FAMILY_ALL, ours, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_PROTOCOL)
	if err != nil {
		return fmt.Errorf("list the local routes: %w", err)
	}
	var errs []error
	held := map[netip.Prefix]bool{}
	for _, r := range existing {
		to := ranges.FromIPNet(r.Dst)
		held[to] = true
		if !slices.ContainsFunc(wanted, func(p netip.Prefix) bool { return p.Masked() == to }) {
			errs = append(errs, netlink.RouteDel(route(to)))
		}
	}
	for _, p := range wanted {
		if !held[p.Masked()] {
			held[p.Masked()] = true
			errs = append(errs, add(p.Masked()))
		}
	}
	return errors.Join(errs...)
}

func add(p netip.Prefix) error {
	if !p.Addr().IsGlobalUnicast() || p.Bits() < shortestIPv4 || p.Addr().Is6() && p.Bits() < shortestIPv6 {
		return fmt.Errorf("%s is too wide, or not a range of hosts", p)
	}
	// To append leaves the kernel's own route to an address that a link holds too.
	if err := netlink.RouteAppend(route(p)); err != nil {
		return fmt.Errorf("add a local route to %s: %w", p, err)
	}
	return nil
}

func route(to netip.Prefix) *netlink.Route {
	return &netlink.Route{
		LinkIndex: loopback,
		Dst:       ranges.ToIPNet(to),
		Table:     unix.RT_TABLE_LOCAL,
		Type:      unix.RTN_LOCAL,
		Scope:     netlink.SCOPE_HOST,
		Protocol:  protocol,
	}
}
