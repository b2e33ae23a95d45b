package uplink

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// State is what the machine has learned from its networks.
type State struct {
	// Primary is the address that other nodes and Kubernetes know the machine by.
	Primary netip.Addr
	// Link, MTU and LinkLocal are the index, the MTU and the IPv6 link-local address of that address's link.
	Link, MTU int
	LinkLocal netip.Addr
	// IPv6 is the one that they know it by in that family, if it has one.
	IPv6 netip.Addr
	// Addresses are those of all links, in both families, without the floating ones.
	Addresses []netip.Prefix

	Nameservers []string
	Search      []string
	TimeServers []string
}

// Leases are the addresses that the links hold, whether leased or static.
type Leases struct {
	// Merged is for callers that do not care which address is the primary one.
	Merged State
	// Warnings are about the NICs that the machine does without.
	Warnings []Warning
	// byLink is keyed by link index.
	byLink map[int]lease
	// asking has the indexes of the links that have a carrier and no lease yet, in order.
	asking []int
	plan   Plan
}

// merge combines the links' leases. The current primary address is invalid if there is none yet.
func (held Leases) merge(primary netip.Addr, subnet netip.Prefix) State {
	var s State
	s.Primary, s.Link = pickPrimary(held.byLink, primary, subnet)
	s.MTU = held.byLink[s.Link].mtu
	for _, index := range slices.Sorted(maps.Keys(held.byLink)) {
		l := held.byLink[index]
		s.Addresses = append(s.Addresses, l.ipv4()...)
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
	if len(held.plan.Nameservers) > 0 {
		s.Nameservers = held.plan.Nameservers
	}
	if len(s.TimeServers) == 0 {
		s.TimeServers = held.plan.TimeServers
	}
	if len(held.plan.Search) > 0 {
		s.Search = held.plan.Search
	}
	return s
}

// pickPrimary returns the primary address and the index of its link. A link with a default route is best, then the
// one with the current address, and then the first. If subnet is valid, only an address in it will do.
func pickPrimary(leases map[int]lease, current netip.Addr, subnet netip.Prefix) (primary netip.Addr, link int) {
	bestRank := -1
	for _, index := range slices.Sorted(maps.Keys(leases)) {
		address, ok := leases[index].firstIn(subnet)
		if !ok {
			continue
		}
		rank := 0
		if leases[index].hasDefaultRoute() {
			rank += 2
		}
		if address == current {
			rank++
		}
		if rank > bestRank {
			bestRank, primary, link = rank, address, index
		}
	}
	return primary, link
}

func (l lease) ipv4() []netip.Prefix { return append([]netip.Prefix{l.address}, l.otherIPv4...) }

// firstIn returns the link's first IPv4 address in a subnet. An invalid subnet contains them all.
func (l lease) firstIn(subnet netip.Prefix) (netip.Addr, bool) {
	for _, p := range l.ipv4() {
		if !subnet.IsValid() || subnet.Contains(p.Addr()) {
			return p.Addr(), true
		}
	}
	return netip.Addr{}, false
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
