package firewall

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/kernel/netlinkfeed"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// facts are all that the rules depend on. With none, they are the base rules.
type facts struct {
	nodeconfig.Firewall
	// podNetwork is the configuration's.
	podNetwork           string
	isController         bool
	members, controllers []netip.Prefix
	pods, services       []netip.Prefix
	// formerControllers are the addresses that a controller has had during this boot, and that none has now.
	formerControllers []netip.Prefix
	// macs are the members' MAC addresses. They stand for the IPv6 addresses on the LAN that no record has.
	macs      []string
	dualStack bool
	// noMetadata says that the platform is known to have no metadata service.
	noMetadata bool
	// podPorts are those of the pods on the node's network.
	podPorts kubelink.PodPorts
}

func gather(
	id *identity.Identity, v membership.View, wanted nodeconfig.Firewall, furtherServices []netip.Prefix,
) (facts, error) {
	f := facts{
		Firewall:   wanted,
		podNetwork: id.Cluster.Kubernetes.PodNetwork,
		dualStack:  id.DualStack(),
		pods:       id.ClusterPodRanges(),
		services:   append(id.ServiceRanges(), furtherServices...),
	}
	if self := v.Members[v.Self]; self != nil {
		f.isController = self.InEtcd()
	}
	var gateways []netip.Addr
	for _, m := range v.Where((*membership.Member).Accepted) {
		record := v.Records[m.Name]
		if record == nil {
			continue
		}
		f.members = append(f.members, ranges.Single(record.Address))
		if ipv6 := id.UsableIPv6(record.IPv6); ipv6.IsValid() {
			f.members = append(f.members, ranges.Single(ipv6))
			gateways = append(gateways, ipv6)
		}
		if m.InEtcd() {
			f.controllers = append(f.controllers, ranges.Single(record.Address))
		}
		if nic := macOf(record.LinkLocal); nic != nil {
			f.macs = append(f.macs, nic.String())
		}
		gateways = append(gateways, record.Address, record.LinkLocal)
	}
	if f.podNetwork != config.PodNetworkNone {
		return f, nil
	}
	routes, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return facts{}, fmt.Errorf("list the routes: %w", err)
	}
	f.pods = append(f.pods, routedThrough(routes, gateways)...)
	return f, nil
}

// controllerHistory holds every address that a controller has had during this boot.
type controllerHistory map[netip.Prefix]bool

// update adds the controllers' current addresses, and returns all the others.
func (h controllerHistory) update(current []netip.Prefix) (former []netip.Prefix) {
	for _, address := range current {
		h[address] = true
	}
	for address := range h {
		if !slices.Contains(current, address) {
			former = append(former, address)
		}
	}
	return former
}

// macOf returns the MAC address from which the kernel has made a link-local address (RFC 4291, appendix A), or nil.
func macOf(linkLocal netip.Addr) net.HardwareAddr {
	b := linkLocal.As16()
	if b[11] != 0xff || b[12] != 0xfe {
		return nil
	}
	return net.HardwareAddr{b[8] ^ 2, b[9], b[10], b[13], b[14], b[15]}
}

// routedThrough returns the ranges that lie behind one of the gateways. A CNI plugin that uses no tunnel makes such
// a route to each other node's pods, and nothing else tells their addresses.
func routedThrough(routes []netlink.Route, gateways []netip.Addr) (found []netip.Prefix) {
	isGateway := func(ip net.IP) bool { return ip != nil && slices.Contains(gateways, ranges.FromIP(ip)) }
	for _, r := range routes {
		through := isGateway(r.Gw) || slices.ContainsFunc(r.MultiPath, func(hop *netlink.NexthopInfo) bool {
			return isGateway(hop.Gw)
		})
		if through && r.Dst != nil && ranges.FromIPNet(r.Dst).Bits() > 0 {
			found = append(found, ranges.FromIPNet(r.Dst))
		}
	}
	return found
}

// followRoutes calls changed after each change to the kernel's routes, until ctx ends. It returns at once.
func followRoutes(ctx context.Context, changed func()) error {
	for _, group := range []int{unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_ROUTE} {
		feed, err := netlinkfeed.Open(ctx, unix.NETLINK_ROUTE, group)
		if err != nil {
			return err
		}
		go func() {
			for {
				if _, err := feed.Next(); err != nil && !errors.Is(err, netlinkfeed.ErrOverrun) {
					return
				}
				changed()
			}
		}()
	}
	return nil
}
