package uplink

import (
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/network/networktest"
	"github.com/keelson-os/keelson/network/ranges"
)

// leaseAtHetzner serves a /32 address, with routes to the metadata service and to one more range.
func leaseAtHetzner(address, gateway, to string) func(*testing.T, string) {
	route := func(to, via string) *dhcpv4.Route {
		return &dhcpv4.Route{Dest: ranges.ToIPNet(netip.MustParsePrefix(to)), Router: net.ParseIP(via)}
	}
	routes := dhcpv4.OptClasslessStaticRoute(
		route(gateway+"/32", "0.0.0.0"), route("169.254.169.254/32", gateway), route(to, gateway),
	)
	return func(t *testing.T, link string) {
		alone := dhcpv4.WithNetmask(net.CIDRMask(32, 32))
		serveChangedDHCP(t, link, dhcpv4.WithYourIP(net.ParseIP(address)), alone, dhcpv4.WithOption(routes))
	}
}

// The settings are those that package platform makes for a server with IPv6 and a private network.
func TestAHetznerServerWithNoPublicIPv4GoesByItsPrivateNetwork(t *testing.T) {
	if !networktest.InOwnNetwork(t) {
		return
	}
	plugIn(t, "eth0", 0, leaseAtHetzner("100.65.9.93", "172.31.1.1", "198.51.100.200/32"))
	plugIn(t, "eth1", 1, leaseAtHetzner("10.1.0.2", "10.1.0.1", "10.1.0.0/16"))
	m := newMachine(t)
	const public = `{match: {name: eth0}, addresses: ["2001:db8::1/64"], ` +
		`routes: [{to: "::/0", via: "fe80::1"}, {to: 169.254.169.254/32, via: 172.31.1.1}]}`
	m.start("veth", "interfaces: ["+public+", {match: {name: eth1}, gateway: 10.1.0.1}]")
	m.await("running : 100.65.9.93/32 2001:db8::1/64 10.1.0.2/32")
	awaitText(t, func() string {
		all, _ := m.graph.Statuses()
		address, _ := graph.Find(all, "address")
		text := address.Detail
		for _, to := range []string{"203.0.113.1", "169.254.169.254", "2001:db8:ffff::1"} {
			routes, _ := netlink.RouteGet(net.ParseIP(to)) // which sends nothing
			for _, r := range routes {
				text += fmt.Sprint(", ", r.Src, " via ", r.Gw)
			}
		}
		return text
	}, "10.1.0.2, 10.1.0.2 via 10.1.0.1, 100.65.9.93 via 172.31.1.1, 2001:db8::1 via fe80::1")
}
