package uplink

import (
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
)

func offer(t *testing.T, address string, options ...dhcpv4.Modifier) (lease, error) {
	t.Helper()
	ack, err := dhcpv4.New(
		append(options, dhcpv4.WithYourIP(net.ParseIP(address)), dhcpv4.WithNetmask(net.CIDRMask(24, 32)))...)
	if err != nil {
		t.Fatal(err)
	}
	return parseLease(ack)
}

func TestClasslessRoutesReplaceTheRouter(t *testing.T) {
	_, to, _ := net.ParseCIDR("10.0.0.0/8")
	l, err := offer(
		t,
		"192.0.2.9",
		dhcpv4.WithRouter(net.ParseIP("192.0.2.1")),
		dhcpv4.WithGeneric(dhcpv4.OptionInterfaceMTU, []byte{0x23, 0x28}),
		dhcpv4.WithOption(dhcpv4.OptClasslessStaticRoute(&dhcpv4.Route{Dest: to, Router: net.ParseIP("198.51.100.1")})),
	)
	// The router is outside the subnet, so it needs a route of its own first.
	want := []route{
		{to: netip.MustParsePrefix("198.51.100.1/32")},
		{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParseAddr("198.51.100.1")},
	}
	if err != nil || !slices.Equal(l.routes, want) || l.mtu != 9000 {
		t.Errorf("got %+v: %v", l, err)
	}
}

func TestABadOfferDoesNoHarm(t *testing.T) {
	if _, err := offer(t, "127.0.0.1"); err == nil {
		t.Error("a loopback address was taken")
	}
	l, err := offer(
		t,
		"192.0.2.9",
		dhcpv4.WithLeaseTime(1),
		dhcpv4.WithGeneric(dhcpv4.OptionInterfaceMTU, []byte{0, 68}),
		dhcpv4.WithDomainSearchList("lab.test", "x\nnameserver 203.0.113.1"),
		dhcpv4.WithDNS(net.ParseIP("192.0.2.53")),
	)
	if err != nil || l.mtu != 0 || l.renewAfter != 5*time.Second {
		t.Errorf("got %+v: %v", l, err)
	}
	if got := string(
		merge(map[int]lease{1: l}, netip.Addr{}, netip.Prefix{}).resolvConf(),
	); got != "nameserver 192.0.2.53\nsearch lab.test\n" {
		t.Errorf("resolv.conf is %q", got)
	}
}

func TestThePrimaryAddressMovesOnlyForADefaultRouteOrTheSubnet(t *testing.T) {
	first, second := lease{
		address: netip.MustParsePrefix("192.0.2.9/24"),
	}, lease{
		address: netip.MustParsePrefix("198.51.100.9/24"),
	}
	if got := merge(
		map[int]lease{1: first, 2: second},
		second.address.Addr(),
		netip.Prefix{},
	).Primary; got != second.address.Addr() {
		t.Errorf("it moved to %s", got)
	}
	first.routes = []route{{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParseAddr("192.0.2.1")}}
	if got := merge(
		map[int]lease{1: first, 2: second},
		second.address.Addr(),
		netip.Prefix{},
	).Primary; got != first.address.Addr() {
		t.Errorf("it stayed at %s", got)
	}
	for subnet, want := range map[string]netip.Addr{"198.51.100.0/24": second.address.Addr(), "203.0.113.0/24": {}} {
		if got := merge(
			map[int]lease{1: first, 2: second},
			first.address.Addr(),
			netip.MustParsePrefix(subnet),
		).Primary; got != want {
			t.Errorf("for the subnet %s it is %s", subnet, got)
		}
	}
}
