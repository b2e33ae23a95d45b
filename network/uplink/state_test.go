package uplink

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/network/ranges"
)

func TestThePrimaryAddressMovesOnlyForADefaultRouteOrTheSubnet(t *testing.T) {
	first := lease{address: netip.MustParsePrefix("192.0.2.9/24")}
	second := lease{address: netip.MustParsePrefix("198.51.100.9/24")}
	primary := func(current lease, subnet netip.Prefix) netip.Addr {
		return Leases{byLink: map[int]lease{1: first, 2: second}}.merge(current.address.Addr(), subnet).Primary
	}
	if got := primary(second, netip.Prefix{}); got != second.address.Addr() {
		t.Errorf("it moved to %s", got)
	}
	first.routes = []route{{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParseAddr("192.0.2.1")}}
	if got := primary(second, netip.Prefix{}); got != first.address.Addr() {
		t.Errorf("it stayed at %s", got)
	}
	for subnet, want := range map[string]netip.Addr{"198.51.100.0/24": second.address.Addr(), "203.0.113.0/24": {}} {
		if got := primary(first, netip.MustParsePrefix(subnet)); got != want {
			t.Errorf("for the subnet %s it is %s", subnet, got)
		}
	}
}

func TestTheStateDescribesThePrimaryLinkAndPrefersConfiguredNameservers(t *testing.T) {
	leased := lease{
		address:     netip.MustParsePrefix("192.0.2.9/24"),
		mtu:         1500,
		ipv6:        ranges.Parse([]string{"fe80::1/64"}),
		nameservers: []string{"192.0.2.53"},
		search:      []string{"lab.test"},
	}
	static := lease{mtu: 9000, ipv6: ranges.Parse([]string{"fe80::2/64", "fd00::2/64"})}
	static = static.withStatic(2, config.Addressing{Addresses: []string{"10.0.0.2/24"}, Gateway: "10.0.0.1"})
	held := Leases{byLink: map[int]lease{1: leased, 2: static}}
	held.plan.Nameservers = []string{"10.0.0.53"}
	want := "{10.0.0.2 2 9000 fe80::2 invalid IP [192.0.2.9/24 10.0.0.2/24 fd00::2/64] [10.0.0.53] [lab.test] []}"
	if got := fmt.Sprint(held.merge(netip.Addr{}, netip.Prefix{})); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
