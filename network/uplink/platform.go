package uplink

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/keelson-os/keelson/api/config"
)

// withPlatform works the platform's settings into the plan. It takes the machine's NICs to do that, since the two may
// pick the same NIC in different ways.
//
// A link of the platform's is left out if the plan has another use for its name or one of its NICs. So is one whose
// NICs the machine lacks, which nobody has asked for and so is no fault.
func (p Plan) withPlatform(machine inventory) Plan {
	theirs, own := Plan{Network: p.Platform}, p.pick(machine)
	m := merger{picked: theirs.pick(machine), free: own.free, plan: p.Network, kept: map[string]bool{}}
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
			bond.VLANs = m.freeVLANs(bond.VLANs)
			p.Bonds = append(p.Bonds, bond)
		}
	}
	for _, bridge := range theirs.Bridges {
		if m.isFree(bridge.Name, bridge.Members) {
			bridge.VLANs = m.freeVLANs(bridge.VLANs)
			p.Bridges = append(p.Bridges, bridge)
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

// inherit fills in a NIC's settings from the platform's. An entry that says nothing of addresses, such as one for the
// MTU of every NIC in the cluster, does not take away the address that the platform gives.
func (p Plan) inherit(name string, own config.Interface) config.Interface {
	theirs := p.inherited[name]
	own.VLANs = slices.Concat(own.VLANs, theirs.VLANs)
	own.MTU = cmp.Or(own.MTU, theirs.MTU)
	if len(own.Addresses) > 0 || own.DHCP != nil {
		return own
	}
	own.Addresses, own.DHCP = theirs.Addresses, theirs.DHCP
	own.Gateway, own.SLAAC = cmp.Or(own.Gateway, theirs.Gateway), cmp.Or(own.SLAAC, theirs.SLAAC)
	own.Routes = slices.Concat(theirs.Routes, own.Routes) // of two for one range, the later stays
	return own
}
