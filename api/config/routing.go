package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
)

// checkWorkable refuses addresses and routes that are well formed, and that no network can carry.
func (n Network) checkWorkable(fault faults, k *Kubernetes) {
	for i, card := range n.Interfaces {
		fault(item("interfaces", i)+".match.mac", checkCardAddress(card.Match.MAC))
		checkVLANSizes(fault.in(item("interfaces", i)), card.MTU, card.VLANs)
	}
	for i, bond := range n.Bonds {
		for j, member := range bond.Members {
			fault(item(item("bonds", i)+".members", j)+".mac", checkCardAddress(member.MAC))
		}
		checkVLANSizes(fault.in(item("bonds", i)), bond.MTU, bond.VLANs)
	}
	var own []netip.Prefix
	n.eachAddress(func(path string, p netip.Prefix) {
		own = append(own, p)
		fault(path, checkHostOf(p, p.Addr()))
	})
	for i, server := range n.Nameservers {
		if address, err := parseAddress(server); err == nil && (address.IsUnspecified() || address.IsMulticast()) {
			fault(item("nameservers", i), fmt.Errorf("%s is no machine's address", address))
		}
	}
	n.eachLink(func(path string, a Addressing, _ *VLAN) {
		fault(path+".gateway", a.checkNextHop(a.Gateway, own, k))
		for i, r := range a.Routes {
			fault(item(path+".routes", i)+".via", a.checkNextHop(r.Via, own, k))
		}
	})
	n.checkRoutesDiffer(fault)
}

func checkCardAddress(text string) error {
	if mac, err := net.ParseMAC(text); err == nil && (mac[0]&1 != 0 || slices.Max(mac) == 0) {
		return fmt.Errorf("%s is a multicast or an empty address, which no card has", mac)
	}
	return nil
}

func checkVLANSizes(fault faults, mtu int, vlans []VLAN) {
	for i, v := range vlans {
		if mtu != 0 && v.MTU > mtu {
			fault(item("vlans", i)+".mtu", fmt.Errorf("is %d, and cannot be more than its link's %d", v.MTU, mtu))
		}
	}
}

// checkHostOf refuses the two addresses of an IPv4 subnet that are no host's. A /31 and a /32 have none such.
func checkHostOf(subnet netip.Prefix, address netip.Addr) error {
	switch s := spanOf(subnet); {
	case !address.Is4() || subnet.Bits() > 30:
	case address == s.first:
		return fmt.Errorf("%s is the address of the subnet %s itself, not of a host in it", address, s)
	case address == s.last:
		return fmt.Errorf("%s is the broadcast address of %s", address, s)
	}
	return nil
}

// checkVirtualIP holds it against the subnets of the nodes' static addresses.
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

// checkNextHop takes one outside the link's subnets, as some hosters need: the node then looks for it on the link.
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
func (n Network) checkRoutesDiffer(fault faults) {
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
				fault(item(path+".routes", i),
					errors.New("the gateway or another route leads there with the same metric; give this one its own"))
			}
			seen[id] = true
		}
	})
}
