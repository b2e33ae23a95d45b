package uplink

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// State is what the machine has learned from its networks.
type State struct {
	// Primary is the address that the machine goes by.
	Primary netip.Addr
	// Link, MTU and LinkLocal are the index, the MTU and the IPv6 link-local address of its link.
	Link, MTU int
	LinkLocal netip.Addr
	// Addresses are those of all cards, in both families, without the floating ones.
	Addresses                        []netip.Prefix
	Nameservers, Search, TimeServers []string
}

// Leases are what the cards hold.
type Leases struct {
	// Merged is for what does not depend on which address is the primary one.
	Merged State
	byLink map[int]lease
	plan   Plan
}

func (held Leases) merge(primary netip.Addr, subnet netip.Prefix) State {
	s := merge(held.byLink, primary, subnet)
	if len(held.plan.Nameservers) > 0 {
		s.Nameservers = held.plan.Nameservers
	}
	if len(held.plan.Search) > 0 {
		s.Search = held.plan.Search
	}
	return s
}

// merge combines the leases, which are keyed by link index. The primary
// address stays while it is held, unless only another has a default route. With
// a valid subnet, only an address in that will do.
func merge(leases map[int]lease, primary netip.Addr, subnet netip.Prefix) State {
	var s State
	best := -1
	for _, index := range slices.Sorted(maps.Keys(leases)) {
		l, rank := leases[index], 0
		if l.hasDefaultRoute() {
			rank += 2
		}
		all := append([]netip.Prefix{l.address}, l.others...)
		if i := slices.IndexFunc(
			all,
			func(p netip.Prefix) bool { return !subnet.IsValid() || subnet.Contains(p.Addr()) },
		); i >= 0 {
			if all[i].Addr() == primary {
				rank++
			}
			if rank > best {
				best, s.Primary, s.Link, s.MTU, s.LinkLocal = rank, all[i].Addr(), index, l.mtu, netip.Addr{}
			}
		}
		s.Addresses = append(s.Addresses, all...)
		for _, p := range l.ipv6 {
			if !p.Addr().IsLinkLocalUnicast() {
				s.Addresses = append(s.Addresses, p)
			} else if index == s.Link {
				s.LinkLocal = p.Addr()
			}
		}
		s.Nameservers = union(s.Nameservers, l.nameservers)
		s.Search = union(s.Search, l.search)
		s.TimeServers = union(s.TimeServers, l.timeServers)
	}
	return s
}

func union(list, more []string) []string {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

func (s State) resolvConf() []byte {
	var text string
	for _, server := range s.Nameservers[:min(len(s.Nameservers), 3)] { // resolvers read no more
		text += "nameserver " + server + "\n"
	}
	if len(s.Search) > 0 {
		text += "search " + strings.Join(s.Search, " ") + "\n"
	}
	return []byte(text)
}
