package uplink

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/network/ranges"
)

// A lasting address is an IPv6 address that the machine can be known by.
type lasting struct {
	address                netip.Addr
	configured, deprecated bool
}

// lastingOn returns those of a link, whose settings have the configured addresses.
func lastingOn(index int, configured []string) []lasting {
	link := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
	all, _ := netlink.AddrList(link, netlink.FAMILY_V6) // the link may have gone
	return lastingAmong(all, configured)
}

// lastingAmong keeps the addresses of the settings and of routers' advertisements. It leaves out temporary ones, those
// that may yet prove to be another machine's, and those that a program has added, which may move with it.
func lastingAmong(all []netlink.Addr, configured []string) (found []lasting) {
	for _, a := range all {
		l := lasting{address: ranges.FromIP(a.IP), deprecated: a.Flags&unix.IFA_F_DEPRECATED != 0}
		l.configured = slices.ContainsFunc(configured, func(text string) bool {
			p, err := netip.ParsePrefix(text)
			return err == nil && p.Addr() == l.address
		})
		passing := a.Flags&(unix.IFA_F_TEMPORARY|unix.IFA_F_TENTATIVE|unix.IFA_F_DADFAILED) != 0
		if l.address.IsGlobalUnicast() && !passing && (l.configured || a.Flags&unix.IFA_F_PERMANENT == 0) {
			found = append(found, l)
		}
	}
	slices.SortFunc(found, func(a, b lasting) int { return a.address.Compare(b.address) })
	return found
}

// pickIPv6 returns the machine's IPv6 address, which is invalid if it has none. One on the primary link is best, then
// one from the settings, then a unique local one, whose prefix no ISP changes, then the current one, then one that is
// not on its way out, and then the lowest. Each change restarts Kubernetes.
func (held Leases) pickIPv6(primaryLink int, current netip.Addr) (best netip.Addr) {
	bestRank := -1
	for _, index := range slices.Sorted(maps.Keys(held.byLink)) {
		for _, l := range held.byLink[index].lasting {
			rank, isCurrent := 0, l.address == current
			local := l.address.IsPrivate() && (isCurrent || !l.deprecated)
			for _, merit := range []bool{index == primaryLink, l.configured, local, isCurrent, !l.deprecated} {
				rank *= 2
				if merit {
					rank++
				}
			}
			if rank > bestRank {
				bestRank, best = rank, l.address
			}
		}
	}
	return best
}
