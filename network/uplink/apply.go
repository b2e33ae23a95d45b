package uplink

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/network/ranges"
)

// dhcpMetric is added to a link's index to give its leased routes a metric, so that the default routes of several
// links can coexist.
const dhcpMetric = 1024

// reusedMetric takes its place for a reused lease, whose NIC may since have been plugged in to another network.
const reusedMetric = 1 << 30

// applyLease gives the link the lease's IPv4 address and routes, and removes those of any other lease. The lease may be
// empty. It compares with the kernel, so it also cleans up after an earlier run of the service.
func applyLease(link netlink.Link, l lease) error {
	if l.mtu != 0 {
		_ = netlink.LinkSetMTU(link, l.mtu) // a NIC that cannot do the offered MTU is still of use
	}
	addressErr := applyLeasedAddress(link, l)
	routesErr := applyLeasedRoutes(link, l)
	return errors.Join(addressErr, routesErr)
}

func applyLeasedAddress(link netlink.Link, l lease) error {
	// Removal comes first: deleting a subnet's first address deletes its others.
	addresses, err := netlink.AddrList(link, netlink.FAMILY_V4)
	errs := []error{err}
	for _, a := range addresses {
		isLeased := a.Flags&unix.IFA_F_PERMANENT == 0
		if isLeased && ranges.FromIPNet(a.IPNet) != l.address {
			errs = append(errs, netlink.AddrDel(link, &a))
		}
	}
	if l.address.IsValid() {
		seconds := int(min(math.Ceil(l.lifetime.Seconds()), math.MaxInt32)) // a permanent one would pass for static
		address := &netlink.Addr{IPNet: ranges.ToIPNet(l.address), ValidLft: seconds, PreferedLft: seconds}
		errs = append(errs, netlink.AddrReplace(link, address))
	}
	return errors.Join(errs...)
}

func applyLeasedRoutes(link netlink.Link, l lease) error {
	metric := dhcpMetric + link.Attrs().Index
	if l.isReused {
		metric = reusedMetric + link.Attrs().Index
	}
	existing, err := netlink.RouteList(link, netlink.FAMILY_V4)
	errs := []error{err}
	for _, r := range existing {
		isWanted := slices.Contains(l.routes, route{to: ranges.FromIPNet(r.Dst), via: ranges.FromIP(r.Gw)})
		if r.Protocol == unix.RTPROT_DHCP && (!isWanted || r.Priority != metric) {
			errs = append(errs, netlink.RouteDel(&r))
		}
	}
	for _, r := range l.routes {
		wanted := netlink.Route{
			LinkIndex: link.Attrs().Index,
			Dst:       ranges.ToIPNet(r.to),
			Gw:        r.via.AsSlice(),
			Protocol:  unix.RTPROT_DHCP,
			Priority:  metric,
		}
		if !r.via.IsValid() {
			wanted.Scope = netlink.SCOPE_LINK
		}
		if err := netlink.RouteReplace(&wanted); err != nil {
			errs = append(errs, fmt.Errorf("add the route to %s: %w", r.to, err))
		}
	}
	return errors.Join(errs...)
}
