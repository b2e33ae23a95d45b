package mesh

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/network/uplink"
)

func peer(n byte) Peer {
	return Peer{
		Key:     wgtypes.Key{n},
		Address: netip.AddrFrom4([4]byte{192, 0, 2, n}),
		Ranges:  ranges.Parts(ranges.Parse([]string{"10.0.0.0/16", "fd00::/48"}), int(n)),
	}
}

func TestIPv6IsRoutedOnlyToAPeerThatHasToldItsLinkLocalAddress(t *testing.T) {
	told := peer(2)
	told.LinkLocal = netip.MustParseAddr("fe80::2")
	told.IPv6 = netip.MustParseAddr("2001:db8::2")
	var got []string
	settings := podnet.Settings{Local: peer(0).Ranges}
	for _, r := range directRoutes(settings, uplink.State{Link: 7}, []Peer{peer(1), told}) {
		got = append(got, fmt.Sprintf("%s via %s from %s on %d", r.Dst, r.Gw, r.Src, r.LinkIndex))
	}
	want := []string{
		"10.0.1.0/24 via 192.0.2.1 from 10.0.0.1 on 7",
		"10.0.2.0/24 via 192.0.2.2 from 10.0.0.1 on 7",
		"fd00:0:0:2::/64 via fe80::2 from fd00::1 on 7",
		"2001:db8::2/128 via fe80::2 from fd00::1 on 7",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOnlyPeersThatChangedAreTouchedAndRemovalsComeFirst(t *testing.T) {
	moved := peer(2)
	moved.Address = netip.MustParseAddr("192.0.2.22")
	moved.IPv6 = netip.MustParseAddr("2001:db8::2")
	existing := []wgtypes.Peer{{PublicKey: peer(1).Key}, {PublicKey: peer(2).Key}, {PublicKey: peer(3).Key}}
	var got []string
	for _, c := range peerChanges(existing, []Peer{peer(1), peer(2), peer(3)}, []Peer{peer(1), moved, peer(4)}) {
		got = append(got, fmt.Sprint(c.PublicKey[0], c.Remove, c.Endpoint, len(c.AllowedIPs)))
	}
	want := []string{"3 true <nil> 0", "2 false 192.0.2.22:51821 3", "4 false 192.0.2.4:51821 2"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
