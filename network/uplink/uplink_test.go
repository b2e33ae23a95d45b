package uplink

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/network/networktest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serveDHCP offers 192.0.2.9 with a default route, on the link with that name.
func serveDHCP(t *testing.T, link string) { serveChangedDHCP(t, link) }

func serveChangedDHCP(t *testing.T, link string, changes ...dhcpv4.Modifier) {
	conn, err := nclient4.NewRawUDPConn(link, dhcpv4.ServerPort)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	router := net.IPv4(192, 0, 2, 1)
	answer := func(request *dhcpv4.DHCPv4) {
		kind := dhcpv4.MessageTypeAck
		if request.MessageType() == dhcpv4.MessageTypeDiscover {
			kind = dhcpv4.MessageTypeOffer
		}
		reply, _ := dhcpv4.NewReplyFromRequest(request,
			dhcpv4.WithMessageType(kind),
			dhcpv4.WithOption(dhcpv4.OptServerIdentifier(router)),
			dhcpv4.WithYourIP(net.IPv4(192, 0, 2, 9)),
			dhcpv4.WithNetmask(net.CIDRMask(24, 32)),
			dhcpv4.WithRouter(router),
			dhcpv4.WithDNS(router),
		)
		for _, change := range changes {
			change(reply)
		}
		_, _ = conn.WriteTo(reply.ToBytes(), &net.UDPAddr{IP: net.IPv4bcast, Port: dhcpv4.ClientPort})
	}
	go func() {
		buf := make([]byte, 1500)
		for {
			n, _, err := conn.ReadFrom(buf)
			if err != nil {
				return
			}
			if request, err := dhcpv4.FromBytes(buf[:n]); err == nil {
				answer(request)
			}
		}
	}()
}

// describeLink returns a link's MTU, its IPv4 addresses and its gateways.
func describeLink(t *testing.T, name string) string {
	link, err := netlink.LinkByName(name)
	must(t, err)
	text := fmt.Sprint(link.Attrs().MTU)
	addresses, _ := netlink.AddrList(link, netlink.FAMILY_V4) // a change meanwhile only makes it look again
	for _, a := range addresses {
		text += " " + a.IPNet.String()
	}
	routes, _ := netlink.RouteList(link, netlink.FAMILY_V4)
	for _, r := range routes {
		if r.Gw != nil {
			text += " via " + r.Gw.String()
		}
	}
	return text
}

func TestANICGoesFromDHCPToAStaticAddressAndBack(t *testing.T) {
	if !networktest.InOwnNetwork(t) {
		return
	}
	ownMAC, serverMAC := net.HardwareAddr{2, 0, 0, 0, 0, 0}, net.HardwareAddr{2, 0, 0, 0, 0, 1}
	cable := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "server", PeerHardwareAddr: serverMAC}
	cable.Name, cable.HardwareAddr, cable.PeerTxQLen = "eth0", ownMAC, -1
	must(t, netlink.LinkAdd(cable))
	must(t, netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "server"}}))
	serveDHCP(t, "server")

	// Both ends count as NICs, so the server's gets a static address that is outside the nodes' subnet.
	server := config.Interface{Match: byMAC(1), Addressing: config.Addressing{Addresses: []string{"203.0.113.1/24"}}}
	plan, plans := graph.NewValue[Plan]("plan"), make(chan config.Addressing)
	settings := graph.Service{Name: "settings", Provides: graph.Keys(plan), Run: func(ctx context.Context) error {
		for addressing := range plans {
			network := config.Network{Interfaces: []config.Interface{server, {Match: byMAC(0), Addressing: addressing}}}
			plan.Provide(ctx, Plan{Network: network, Subnet: netip.MustParsePrefix("192.0.2.0/24"), Known: true})
		}
		return nil
	}}
	defer close(plans)
	devices, devicesService := graphtest.Given("devices", true)
	out, resolvConf := NewOutputs(), filepath.Join(t.TempDir(), "resolv.conf")
	u := Uplink{
		LinkType:   "veth",
		ResolvConf: resolvConf,
		Devices:    devices,
		Guarded:    devices,
		Plan:       plan,
		State:      out.Leases,
	}
	g := graphtest.Run(t, devicesService, settings, u.Service(), Choose(out.Leases, out.State, out.Address))

	static := config.Addressing{Addresses: []string{"192.0.2.50/24"}, Gateway: "192.0.2.2", MTU: 1400}
	for _, step := range []struct {
		addressing    config.Addressing
		link, primary string
	}{
		{config.Addressing{}, "1500 192.0.2.9/24 via 192.0.2.1", "192.0.2.9"},
		{static, "1400 192.0.2.50/24 via 192.0.2.2", "192.0.2.50"},
		{config.Addressing{}, "1500 192.0.2.9/24 via 192.0.2.1", "192.0.2.9"},
	} {
		plans <- step.addressing
		graphtest.Eventually(t, time.Minute, func() error {
			all, _ := g.Statuses()
			address, _ := graph.Find(all, "address")
			if got := describeLink(t, "eth0"); got != step.link || address.Detail != step.primary {
				return fmt.Errorf("the link has %q and the address is %q, want %+v", got, address.Detail, step)
			}
			return nil
		})
	}
	if got, _ := os.ReadFile(resolvConf); string(got) != "nameserver 192.0.2.1\n" {
		t.Errorf("resolv.conf is %q", got)
	}
}
