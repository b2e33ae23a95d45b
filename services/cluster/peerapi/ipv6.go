package peerapi

import (
	"net/netip"
	"slices"

	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// certifiedIPv6 returns the IPv6 address that a member has announced, unless a certificate for it would let the member
// pose as another server. The member then goes by the gateway of its pods.
func (s *Server) certifiedIPv6(name string, names nodeconfig.Names) (netip.Addr, bool) {
	v := s.MemberCache.View()
	own := v.Records[name]
	if own == nil {
		return netip.Addr{}, false
	}
	address := s.Identity.UsableIPv6(own.IPv6)
	isIt := func(text string) bool {
		parsed, _ := netip.ParseAddr(text) // A host's name is no address.
		return parsed == address
	}
	if !address.IsValid() || isIt(names.VirtualIP) || slices.ContainsFunc(names.ExtraSANs, isIt) {
		return netip.Addr{}, false
	}
	for other, record := range v.Records {
		if other == name || record.IPv6 != address {
			continue
		}
		if m := v.Members[other]; v.Reaches(other) || m != nil && m.InEtcd() {
			return netip.Addr{}, false
		}
	}
	return address, true
}
