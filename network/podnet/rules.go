package podnet

import (
	"fmt"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/network/ranges"
)

// masqueradeBit is the bit of a packet's fwmark that kube-proxy sets if the source is to be translated.
const masqueradeBit = 0x4000

// masqueradeRules give pods the machine's address towards the outside. The arguments are the family, this machine's
// pods, all pods, and the multicast range.
const masqueradeRules = `
add table %[1]s keelson-pods
flush table %[1]s keelson-pods
add chain %[1]s keelson-pods postrouting { type nat hook postrouting priority srcnat; }
add rule %[1]s keelson-pods postrouting %[1]s saddr %[2]s %[1]s daddr != { %[3]s, %[4]s } masquerade fully-random
`

// antiSpoofingRules keep anybody on the LAN from passing for a pod. The arguments are the family, all pods, the bridge
// and the tunnel.
const antiSpoofingRules = `
add chain %[1]s keelson-pods prerouting { type filter hook prerouting priority raw; }
add rule %[1]s keelson-pods prerouting %[1]s saddr %[2]s iifname != { lo, %[3]s, %[4]s } drop
`

// serviceSourceRules choose the source of what the service proxy masquerades. It would pick an IPv6 address of the LAN,
// which no node's firewall knows. The arguments are the NICs' device group, all pods, the fwmark bit and the source.
const serviceSourceRules = `
add chain ip6 keelson-pods services { type nat hook postrouting priority srcnat - 1; }
add rule ip6 keelson-pods services oifgroup %d ip6 daddr %s meta mark & %#x != 0 snat to %s fully-random
`

// nftRules returns a script for nft that replaces the pod network's tables.
func nftRules(s Settings) []byte {
	var text []byte
	for i, local := range s.Local {
		family, multicast := "ip6", "ff00::/8"
		if local.Addr().Is4() {
			family, multicast = "ip", "224.0.0.0/4"
		}
		all := s.All[i]
		text = fmt.Appendf(text, masqueradeRules, family, local, all, multicast)
		if s.Encrypted {
			text = fmt.Appendf(text, antiSpoofingRules, family, all, layout.PodBridge, layout.MeshLink)
		} else if local.Addr().Is6() {
			text = fmt.Appendf(text, serviceSourceRules, layout.UplinkGroup, all, masqueradeBit, ranges.Gateway(local))
		}
	}
	return text
}
