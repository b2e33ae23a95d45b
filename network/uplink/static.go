package uplink

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/network/ranges"
)

// staticMetric is added to a link's index to give its static routes a metric. They win over leased ones.
const staticMetric = 512

// staticRoutes returns the routes that the configuration gives the link with that index, the default one included.
func staticRoutes(index int, a config.Addressing) (routes []netlink.Route) {
	all := slices.Clone(a.Routes)
	if gateway, err := netip.ParseAddr(a.Gateway); err == nil {
		everywhere, _ := gateway.Prefix(0)
		all = append(all, config.Route{To: everywhere.String(), Via: a.Gateway})
	}
	for _, r := range all {
		via, _ := netip.ParseAddr(r.Via) // invalid for a range on the link
		route := netlink.Route{
			LinkIndex: index,
			Dst:       ranges.ToIPNet(netip.MustParsePrefix(r.To)),
			Gw:        via.AsSlice(),
			Protocol:  unix.RTPROT_STATIC,
			Priority:  cmp.Or(r.Metric, staticMetric+index),
		}
		if !via.IsValid() {
			route.Scope = netlink.SCOPE_LINK
		} else if !via.IsLinkLocalUnicast() && !ranges.Contain(ranges.Parse(a.Addresses), via) {
			route.Flags = unix.RTNH_F_ONLINK
		}
		routes = append(routes, route)
	}
	return routes
}

// setParameter ignores a failure: a machine without IPv6 has no such parameters.
func setParameter(family string, link netlink.Link, name, value string) {
	_ = os.WriteFile(fmt.Sprintf("/proc/sys/net/%s/conf/%s/%s", family, link.Attrs().Name, name), []byte(value), 0)
}

// applyStatic goes from one addressing to another. What others have put on the link stays.
// Adding comes first, since a link that loses its last address loses its routes.
func applyStatic(link netlink.Link, from, to config.Addressing) error {
	var errs []error
	addresses := ranges.Parse(to.Addresses)
	for _, p := range addresses {
		// Without this, deleting a subnet's first address would delete its others.
		setParameter("ipv4", link, "promote_secondaries", "1")
		address := &netlink.Addr{IPNet: ranges.ToIPNet(p), Flags: unix.IFA_F_NODAD}
		if err := netlink.AddrReplace(link, address); err != nil {
			errs = append(errs, fmt.Errorf("add the address %s: %w", p, err))
		}
	}
	for _, p := range ranges.Parse(from.Addresses) {
		if !slices.Contains(addresses, p) {
			_ = netlink.AddrDel(link, &netlink.Addr{IPNet: ranges.ToIPNet(p)}) // it may have gone, or never have come
		}
	}
	routes := staticRoutes(link.Attrs().Index, to)
	for _, r := range staticRoutes(link.Attrs().Index, from) {
		if !slices.ContainsFunc(routes, r.Equal) {
			_ = netlink.RouteDel(&r) // likewise
		}
	}
	for _, r := range routes {
		if err := netlink.RouteReplace(&r); err != nil {
			errs = append(errs, fmt.Errorf("add the route to %s: %w", r.Dst, err))
		}
	}
	return errors.Join(errs...)
}

// applySLAAC turns IPv6 autoconfiguration on, or turns it off and removes what it has configured.
func applySLAAC(link netlink.Link, on bool) error {
	if on {
		setParameter("ipv6", link, "accept_ra", "2") // even on a machine that forwards
		return nil
	}
	setParameter("ipv6", link, "accept_ra", "0")
	addresses, addressesErr := netlink.AddrList(link, netlink.FAMILY_V6)
	routes, routesErr := netlink.RouteList(link, netlink.FAMILY_V6)
	errs := []error{addressesErr, routesErr}
	for _, a := range addresses {
		if a.Flags&unix.IFA_F_PERMANENT == 0 {
			errs = append(errs, netlink.AddrDel(link, &a))
		}
	}
	for _, r := range routes {
		if r.Protocol == unix.RTPROT_RA {
			errs = append(errs, netlink.RouteDel(&r))
		}
	}
	return errors.Join(errs...)
}

// withStatic adds a link's static IPv4 settings to its lease, which may be empty. Static addresses come first.
func (l lease) withStatic(index int, a config.Addressing) lease {
	all := append(ranges.Parse(a.Addresses), l.address)
	all = slices.DeleteFunc(all, func(p netip.Prefix) bool { return !p.Addr().Is4() })
	if len(all) > 0 {
		l.address, l.otherIPv4 = all[0], all[1:]
	}
	for _, r := range staticRoutes(index, a) {
		if to := ranges.FromIPNet(r.Dst); to.Addr().Is4() {
			l.routes = append(slices.Clone(l.routes), route{to: to})
		}
	}
	return l
}
