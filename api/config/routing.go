package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
)

// checkWorkable refuses addresses and routes that are well formed, and that no network can carry.
func (n Network) checkWorkable(fault faultFunc, k *Kubernetes) {
	for i, nic := range n.Interfaces {
		fault(itemPath("interfaces", i)+".match.mac", checkNICAddress(nic.Match.MAC))
		checkVLANSizes(fault.in(itemPath("interfaces", i)), nic.MTU, nic.VLANs)
	}
	for i, bond := range n.Bonds {
		for j, member := range bond.Members {
			fault(itemPath(itemPath("bonds", i)+".members", j)+".mac", checkNICAddress(member.MAC))
		}
		checkVLANSizes(fault.in(itemPath("bonds", i)), bond.MTU, bond.VLANs)
	}
	for i, bridge := range n.Bridges {
		for j, member := range bridge.Members {
			fault(itemPath(itemPath("bridges", i)+".members", j)+".mac", checkNICAddress(member.MAC))
		}
		checkVLANSizes(fault.in(itemPath("bridges", i)), bridge.MTU, bridge.VLANs)
	}
	var own []netip.Prefix
	n.eachAddress(func(path string, p netip.Prefix) {
		own = append(own, p)
		fault(path, checkHostOf(p, p.Addr()))
	})
	for i, server := range n.Nameservers {
		if address, err := parseAddress(server); err == nil && (address.IsUnspecified() || address.IsMulticast()) {
			fault(itemPath("nameservers", i), fmt.Errorf("%s is no machine's address", address))
		}
	}
	n.eachLink(func(path string, a Addressing, _ *VLAN) {
		fault(path+".gateway", a.checkNextHop(a.Gateway, own, k))
		for i, r := range a.Routes {
			fault(itemPath(path+".routes", i)+".via", a.checkNextHop(r.Via, own, k))
		}
	})
	n.checkRoutesDiffer(fault)
}

func checkNICAddress(text string) error {
	if mac, err := net.ParseMAC(text); err == nil && (mac[0]&1 != 0 || slices.Max(mac) == 0) {
		return fmt.Errorf("%s is a multicast or an empty address, which no NIC has", mac)
	}
	return nil
}

func checkVLANSizes(fault faultFunc, mtu int, vlans []VLAN) {
	for i, v := range vlans {
		if mtu != 0 && v.MTU > mtu {
			fault(itemPath("vlans", i)+".mtu", fmt.Errorf("is %d, and cannot be more than its link's %d", v.MTU, mtu))
		}
	}
}

// checkHostOf refuses the two addresses of an IPv4 subnet that are no host's. A /31 and a /32 have none such.
func checkHostOf(subnet netip.Prefix, address netip.Addr) error {
	if !address.Is4() || subnet.Bits() > 30 {
		return nil
	}
	s := spanOf(subnet)
	switch address {
	case s.first:
		return fmt.Errorf("%s is the address of the subnet %s itself, not of a host in it", address, s)
	case s.last:
		return fmt.Errorf("%s is the broadcast address of %s", address, s)
	}
	return nil
}

// checkVirtualIP refuses the first or last address of a subnet in which a node has a static address.
func (f *File) checkVirtualIP() error {
	address, _ := netip.ParseAddr(f.Cluster.Kubernetes.VirtualIP) // one that is invalid is in no subnet
	var subnets []netip.Prefix
	for _, n := range f.Nodes {
		n.Network.eachAddress(func(_ string, p netip.Prefix) { subnets = append(subnets, p) })
	}
	for _, subnet := range subnets {
		if err := checkHostOf(subnet, address); err != nil {
			return err
		}
	}
	return nil
}

// checkNextHop accepts a router outside the link's subnets, as some hosting providers need. The node then
// looks for it on the link.
func (a Addressing) checkNextHop(text string, own []netip.Prefix, k *Kubernetes) error {
	hop, _ := parseAddress(text) // what is no address is reported already
	switch {
	case !hop.IsValid():
		return nil
	case !hop.IsGlobalUnicast() && !hop.IsLinkLocalUnicast():
		return fmt.Errorf("%s is no router's address; name the router, or leave the field out", hop)
	case slices.ContainsFunc(own, func(p netip.Prefix) bool { return p.Addr() == hop }):
		return fmt.Errorf("%s is the node's own address; name the router", hop)
	}
	hasFamily := hop.Is4() && a.UsesDHCP() || hop.Is6() && (a.SLAAC == nil || *a.SLAAC || hop.IsLinkLocalUnicast())
	for _, text := range a.Addresses {
		p, err := netip.ParsePrefix(text)
		hasFamily = hasFamily || err != nil || p.Addr().Is4() == hop.Is4()
		if !p.Contains(hop) {
			continue
		}
		if err := checkHostOf(p, hop); err != nil {
			return err
		}
	}
	if !hasFamily {
		return fmt.Errorf("the link has no address of the family of %s, and is to get none", hop)
	}
	return k.checkFree(hop)
}

// checkRoutesDiffer refuses two routes of which the kernel would keep only the later.
func (n Network) checkRoutesDiffer(fault faultFunc) {
	type identity struct {
		to     netip.Prefix
		metric int
		// link is set for a route without a metric, since each link has a default of its own.
		link string
	}
	seen := map[identity]bool{}
	n.eachLink(func(path string, a Addressing, _ *VLAN) {
		if gateway, err := parseAddress(a.Gateway); err == nil {
			seen[identity{to: netip.PrefixFrom(gateway, 0).Masked(), link: path}] = true
		}
		for i, r := range a.Routes {
			to, err := netip.ParsePrefix(r.To)
			id := identity{to: to, metric: r.Metric}
			if r.Metric == 0 {
				id.link = path
			}
			if err == nil && seen[id] {
				fault(itemPath(path+".routes", i),
					errors.New("the gateway or another route leads there with the same metric; give this one its own"))
			}
			seen[id] = true
		}
	})
}
