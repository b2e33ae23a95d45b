package uplink

import (
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/keelson-os/keelson/network/dhcp"
)

func offer(t *testing.T, address string, options ...dhcpv4.Modifier) (lease, error) {
	t.Helper()
	options = append(options, dhcpv4.WithYourIP(net.ParseIP(address)), dhcpv4.WithNetmask(net.CIDRMask(24, 32)))
	ack, err := dhcpv4.New(options...)
	if err != nil {
		t.Fatal(err)
	}
	granted, err := dhcp.Address(ack)
	return parseLease(ack, granted), err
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
		dhcpv4.WithGeneric(dhcpv4.OptionInterfaceMTU, []byte{0, 68}),
		dhcpv4.WithDomainSearchList("lab.test", "x\nnameserver 203.0.113.1"),
		dhcpv4.WithDNS(net.ParseIP("192.0.2.53")),
	)
	if err != nil || l.mtu != 0 {
		t.Errorf("got %+v: %v", l, err)
	}
	state := Leases{byLink: map[int]lease{1: l}}.merge(netip.Addr{}, netip.Prefix{})
	if got := string(state.resolvConf()); got != "nameserver 192.0.2.53\nsearch lab.test\n" {
		t.Errorf("resolv.conf is %q", got)
	}
}
