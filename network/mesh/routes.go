package mesh

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/network/uplink"
)

func newRoute(link int, to netip.Prefix, via, source netip.Addr) netlink.Route {
	return netlink.Route{
		LinkIndex: link,
		Dst:       ranges.ToIPNet(to),
		Gw:        via.AsSlice(),
		Src:       source.AsSlice(),
		Protocol:  routeProtocol,
		Priority:  routeMetric,
	}
}

// directRoutes returns a route over the LAN to each peer's pods. There is none for IPv6 until the peer has told its
// link-local address.
func directRoutes(s podnet.Settings, state uplink.State, peers []Peer) []netlink.Route {
	var routes []netlink.Route
	for _, peer := range peers {
		for i, to := range peer.Ranges {
			via := peer.LinkLocal
			if to.Addr().Is4() {
				via = peer.Address
			}
			if via.IsValid() {
				routes = append(routes, newRoute(state.Link, to, via, ranges.Gateway(s.Local[i])))
			}
		}
		if peer.LinkLocal.IsValid() {
			routes = append(routes, hostRoutes(s, state.Link, peer, peer.LinkLocal)...)
		}
	}
	return routes
}

// hostRoutes returns the route to a peer's own IPv6 address, if it is to have one.
func hostRoutes(s podnet.Settings, link int, peer Peer, via netip.Addr) (routes []netlink.Route) {
	for _, local := range s.Local {
		if peer.IPv6.IsValid() && local.Addr().Is6() {
			routes = append(routes, newRoute(link, ranges.Single(peer.IPv6), via, ranges.Gateway(local)))
		}
	}
	return routes
}

// replaceRoutes adds the wanted routes, and deletes this package's others. One that fails does not stop the rest.
func replaceRoutes(wanted []netlink.Route) error {
	ours := &netlink.Route{Protocol: routeProtocol}
	existing, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, ours, netlink.RT_FILTER_PROTOCOL)
	errs := []error{err}
	isWanted := map[netip.Prefix]bool{}
	for _, r := range wanted {
		isWanted[ranges.FromIPNet(r.Dst)] = true
		if err := netlink.RouteReplace(&r); err != nil {
			err = fmt.Errorf("route %s through %s, which must be on this machine's LAN: %w", r.Dst, r.Gw, err)
			errs = append(errs, err)
		}
	}
	for _, r := range existing {
		if !isWanted[ranges.FromIPNet(r.Dst)] {
			errs = append(errs, netlink.RouteDel(&r))
		}
	}
	return errors.Join(errs...)
}
