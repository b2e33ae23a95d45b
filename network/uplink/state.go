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
	// MTU is that of the primary address's link.
	MTU                              int
	Addresses                        []netip.Prefix
	Nameservers, Search, TimeServers []string
}

// merge combines the leases, which are keyed by link index. The primary
// address stays while it is held, unless only another has a default route.
func merge(leases map[int]lease, primary netip.Addr) State {
	var s State
	best := -1
	for _, index := range slices.Sorted(maps.Keys(leases)) {
		l, rank := leases[index], 0
		if l.hasDefaultRoute() {
			rank += 2
		}
		if l.address.Addr() == primary {
			rank++
		}
		if rank > best {
			best, s.Primary, s.MTU = rank, l.address.Addr(), l.mtu
		}
		s.Addresses = append(s.Addresses, l.address)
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
