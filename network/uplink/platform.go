package uplink

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
)

// withPlatform works the platform's settings into the plan. It takes the machine's NICs to do that, since the two may
// pick the same NIC in different ways.
//
// A link of the platform's is left out if the plan has another use for its name or one of its NICs. So is one whose
// NICs the machine lacks, which nobody has asked for and so is no fault.
func (p Plan) withPlatform(machine inventory) Plan {
	theirs := Plan{Network: p.Platform}
	picked := theirs.pick(machine)
	p, mtus := p.yieldMembers(machine, picked)
	own := p.pick(machine)
	m := merger{picked: picked, mtus: mtus, free: own.free, plan: p.Network, kept: map[string]bool{}}
	var named []nic
	for i := range p.Interfaces {
		named = append(named, own.nics[&p.Interfaces[i].Match]...)
	}
	p.inherited, p.unmatched = map[string]config.Interface{}, nil
	for _, err := range m.picked.missing {
		p.unmatched = append(p.unmatched, fmt.Errorf("in the platform's settings, %w", err))
	}
	p.Interfaces, p.Bonds, p.Bridges = slices.Clone(p.Interfaces), slices.Clone(p.Bonds), slices.Clone(p.Bridges)
	for i, entry := range theirs.Interfaces {
		for _, n := range m.picked.nics[&theirs.Interfaces[i].Match] {
			switch {
			case slices.Contains(named, n):
				entry.VLANs = m.freeVLANs(entry.VLANs)
				p.inherited[n.Name] = entry
			case slices.Contains(m.free, n):
				entry.Match, entry.VLANs = config.Card{Name: n.Name}, m.freeVLANs(entry.VLANs)
				p.Interfaces = append(p.Interfaces, entry)
			}
		}
	}
	for _, bond := range theirs.Bonds {
		if m.isFree(bond.Name, bond.Members) {
			bond.VLANs, bond.MTU = m.freeVLANs(bond.VLANs), m.mtuOf(bond.Name, bond.Members, bond.MTU)
			p.Bonds = append(p.Bonds, bond)
		} else {
			p.unmatched = append(p.unmatched, m.stranded(bond.Name, bond.Members)...)
		}
	}
	for _, bridge := range theirs.Bridges {
		if m.isFree(bridge.Name, bridge.Members) {
			bridge.VLANs, bridge.MTU = m.freeVLANs(bridge.VLANs), m.mtuOf(bridge.Name, bridge.Members, bridge.MTU)
			p.Bridges = append(p.Bridges, bridge)
		} else {
			p.unmatched = append(p.unmatched, m.stranded(bridge.Name, bridge.Members)...)
		}
	}
	if len(p.Nameservers) == 0 {
		p.Nameservers = theirs.Nameservers
	}
	if len(p.Search) == 0 {
		p.Search = theirs.Search
	}
	return p
}

// A merger decides which of the platform's links can stand beside the plan's.
type merger struct {
	plan config.Network
	// free are the NICs that the plan leaves, and picked those that the platform's cards pick.
	free   []nic
	picked picks
	// kept has the names of the platform's bonds and VLANs that stay, on which its bridges can build.
	kept map[string]bool
	// mtus are those that the plan gives to members of the platform's links.
	mtus map[string]int
}

// yieldMembers takes the members of the platform's bonds and bridges out of the entries that set no more than an MTU,
// and returns those MTUs.
func (p Plan) yieldMembers(machine inventory, theirs picks) (Plan, map[string]int) {
	var members []string
	for _, bond := range p.Platform.Bonds {
		members = append(members, theirs.names(bond.Members)...)
	}
	for _, bridge := range p.Platform.Bridges {
		members = append(members, theirs.names(bridge.Members)...)
	}
	isMember := func(n nic) bool { return slices.Contains(members, n.Name) }
	own, mtus := p.pick(machine), map[string]int{}
	var entries []config.Interface
	for i, entry := range p.Interfaces {
		nics := own.nics[&p.Interfaces[i].Match]
		if isForOneNIC(entry) || entry.DHCP != nil || entry.SLAAC != nil || !slices.ContainsFunc(nics, isMember) {
			entries = append(entries, entry)
			continue
		}
		for _, n := range nics {
			if isMember(n) {
				mtus[n.Name] = entry.MTU
			} else {
				entry.Match = config.Card{Name: n.Name}
				entries = append(entries, entry)
			}
		}
	}
	p.Interfaces = entries
	return p, mtus
}

// mtuOf returns the largest MTU that the plan gives to a link's members, or else the platform's.
func (m merger) mtuOf(name string, members []config.Card, given int) int {
	for _, member := range m.picked.names(members) {
		m.mtus[name] = max(m.mtus[name], m.mtus[member])
	}
	return cmp.Or(m.mtus[name], given)
}

// stranded warns of a link that is left out while the plan has no use for one of its NICs.
func (m merger) stranded(name string, members []config.Card) []error {
	links := m.picked.names(members)
	if !slices.ContainsFunc(m.free, func(n nic) bool { return slices.Contains(links, n.Name) }) {
		return nil
	}
	return []error{fmt.Errorf("the platform's %s is left out: the configuration takes its name or a member", name)}
}

func (m merger) planHas(name string) bool {
	_, isVirtual := m.plan.Virtual(config.Card{Name: name})
	return isVirtual || slices.ContainsFunc(m.plan.Bridges, func(b config.Bridge) bool { return b.Name == name })
}

func (m merger) freeVLANs(vlans []config.VLAN) (free []config.VLAN) {
	for _, v := range vlans {
		if !m.planHas(v.Name()) {
			m.kept[v.Name()] = true
			free = append(free, v)
		}
	}
	return free
}

// isFree is for a bond or a bridge.
func (m merger) isFree(name string, members []config.Card) bool {
	links := m.picked.names(members)
	isTaken := func(link string) bool {
		return !m.kept[link] && !slices.ContainsFunc(m.free, func(n nic) bool { return n.Name == link })
	}
	if m.planHas(name) || len(links) == 0 || slices.ContainsFunc(links, isTaken) {
		return false
	}
	m.kept[name] = true
	return true
}

// inherit fills in a NIC's settings from the platform's. An entry takes away the platform's addresses and routes
// only in an IP family of which it speaks.
func (p Plan) inherit(name string, own config.Interface) config.Interface {
	theirs := p.inherited[name]
	own.VLANs = slices.Concat(own.VLANs, theirs.VLANs)
	own.MTU = cmp.Or(own.MTU, theirs.MTU)
	if len(own.Addresses) == 0 && !own.UsesDHCP() { // it turns the NIC off
		return own
	}
	setsIPv4 := own.DHCP != nil || slices.ContainsFunc(own.Addresses, isIPv4)
	setsIPv6 := slices.ContainsFunc(own.Addresses, isIPv6)
	// Routes that go with a lease hold for as long as there is one.
	keepsLease := own.UsesDHCP() && theirs.UsesDHCP() && !slices.ContainsFunc(theirs.Addresses, isIPv4)
	isReplaced := func(text string) bool { return isIPv6(text) && setsIPv6 || isIPv4(text) && setsIPv4 && !keepsLease }

	own.Addresses = slices.Concat(own.Addresses, slices.DeleteFunc(slices.Clone(theirs.Addresses), isReplaced))
	if !setsIPv4 {
		own.DHCP = theirs.DHCP
	}
	if !setsIPv6 {
		own.SLAAC = cmp.Or(own.SLAAC, theirs.SLAAC)
	}
	routes := slices.Clone(theirs.Routes)
	if gateway, err := netip.ParseAddr(theirs.Gateway); err == nil && !isReplaced(theirs.Gateway) {
		if everywhere, _ := gateway.Prefix(0); own.Gateway == "" && len(own.Routes) == 0 {
			own.Gateway = theirs.Gateway
		} else {
			routes = append(routes, config.Route{To: everywhere.String(), Via: theirs.Gateway})
		}
	}
	routes = slices.DeleteFunc(routes, func(r config.Route) bool { return isReplaced(r.To) })
	own.Routes = slices.Concat(routes, own.Routes) // of two for one range, the later stays
	return own
}

// isIPv6 takes a valid address or range.
func isIPv6(text string) bool { return strings.Contains(text, ":") }

func isIPv4(text string) bool { return !isIPv6(text) }
