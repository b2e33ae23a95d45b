package firewall

import (
	"testing"

	"github.com/keelson-os/keelson/network/metadataguard"
	"github.com/keelson-os/keelson/network/networktest"
	"github.com/keelson-os/keelson/network/ranges"
)

func TestAMemberReachesTheKubeletByIPv6(t *testing.T) {
	if !networktest.InOwnNetwork(t) {
		return
	}
	node, other := newSite(t)
	node.serve("[2001:db8::10]:10250", "[2001:db8::10]:51821")
	const kubelet, wireGuard = "tcp [2001:db8::10]:10250", "udp [2001:db8::10]:51821"
	ports, err := metadataguard.PortsOf(other.path())
	must(t, err)
	for _, member := range []facts{
		{dualStack: true, members: ranges.Parse([]string{"2001:db8::1/128"})},
		{dualStack: true, macs: []string{ports[0].MAC.String()}}, // as one of the first release is known
	} {
		nft(t, string(member.rules()))
		other.reaches(kubelet)
		other.misses(wireGuard) // which its pods could reach under that address
	}
	nft(t, string(facts{dualStack: true, macs: []string{"02:00:00:00:00:01"}}.rules()))
	other.misses(kubelet)
}
