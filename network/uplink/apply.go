package uplink

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/network/ranges"
)

// apply makes the link's IPv4 settings those of the lease, which may be empty.
// It compares with the kernel, so it also cleans up after an earlier run.
func apply(link netlink.Link, l lease) error {
	var errs []error
	if l.mtu != 0 {
		// A card that cannot do the offered MTU is still of use.
		_ = netlink.LinkSetMTU(link, l.mtu)
	}
	// Removal comes first: deleting a subnet's first address deletes its others.
	addresses, err := netlink.AddrList(link, netlink.FAMILY_V4)
	errs = append(errs, err)
	for _, a := range addresses {
		if a.Flags&unix.IFA_F_PERMANENT == 0 && ranges.FromIPNet(a.IPNet) != l.address {
			errs = append(errs, netlink.AddrDel(link, &a))
		}
	}
	if l.address.IsValid() {
		seconds := int(l.lifetime.Seconds())
		errs = append(
			errs,
			netlink.AddrReplace(
				link,
				&netlink.Addr{IPNet: ranges.ToIPNet(l.address), ValidLft: seconds, PreferedLft: seconds},
			),
		)
	}
	routes, err := netlink.RouteList(link, netlink.FAMILY_V4)
	errs = append(errs, err)
	for _, r := range routes {
		if r.Protocol == unix.RTPROT_DHCP &&
			!slices.Contains(l.routes, route{ranges.FromIPNet(r.Dst), ranges.FromIP(r.Gw)}) {
			errs = append(errs, netlink.RouteDel(&r))
		}
	}
	for _, r := range l.routes {
		// Each link has its own metric, so that their default routes coexist.
		want := netlink.Route{
			LinkIndex: link.Attrs().Index,
			Dst:       ranges.ToIPNet(r.to),
			Gw:        r.via.AsSlice(),
			Protocol:  unix.RTPROT_DHCP,
			Priority:  1024 + link.Attrs().Index,
		}
		if !r.via.IsValid() {
			want.Scope = netlink.SCOPE_LINK
		}
		if err := netlink.RouteReplace(&want); err != nil {
			errs = append(errs, fmt.Errorf("add the route to %s: %w", r.to, err))
		}
	}
	return errors.Join(errs...)
}
