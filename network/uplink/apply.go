package uplink

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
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
		if a.Flags&unix.IFA_F_PERMANENT == 0 && toPrefix(a.IPNet) != l.address {
			errs = append(errs, netlink.AddrDel(link, &a))
		}
	}
	if l.address.IsValid() {
		seconds := int(l.lifetime.Seconds())
		errs = append(errs, netlink.AddrReplace(link, &netlink.Addr{IPNet: toIPNet(l.address), ValidLft: seconds, PreferedLft: seconds}))
	}
	routes, err := netlink.RouteList(link, netlink.FAMILY_V4)
	errs = append(errs, err)
	for _, r := range routes {
		if r.Protocol == unix.RTPROT_DHCP && !slices.Contains(l.routes, route{toPrefix(r.Dst), toAddr(r.Gw)}) {
			errs = append(errs, netlink.RouteDel(&r))
		}
	}
	for _, r := range l.routes {
		// Each link has its own metric, so that their default routes coexist.
		want := netlink.Route{LinkIndex: link.Attrs().Index, Dst: toIPNet(r.to), Gw: r.via.AsSlice(), Protocol: unix.RTPROT_DHCP, Priority: 1024 + link.Attrs().Index}
		if !r.via.IsValid() {
			want.Scope = netlink.SCOPE_LINK
		}
		if err := netlink.RouteReplace(&want); err != nil {
			errs = append(errs, fmt.Errorf("add the route to %s: %w", r.to, err))
		}
	}
	return errors.Join(errs...)
}

func toIPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

func toPrefix(n *net.IPNet) netip.Prefix {
	if n == nil {
		return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	}
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(toAddr(n.IP), bits)
}
