package lan

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/network/arp"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"github.com/keelson-os/keelson/network/splice"
)

// guest is a second user-space stack, so nothing here touches a real network.
type guest struct {
	*stack.Stack
	t *testing.T
}

func plugGuest(t *testing.T, l *LAN, host Host) guest {
	t.Helper()
	s := stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, arp.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
	})
	t.Cleanup(s.Close)
	link := channel.New(queueLength, mtu, tcpip.LinkAddress(host.MAC()))
	if err := addNIC(s, link, host); err != nil {
		t.Fatal(err)
	}
	s.SetRouteTable([]tcpip.Route{
		{Destination: withPrefix(host).Subnet(), NIC: nic},
		{Destination: header.IPv4EmptySubnet, Gateway: withPrefix(Gateway).Address, NIC: nic},
	})
	go func() { _ = l.Plug(t.Context(), stackNIC{link, func(header.Ethernet) bool { return true }}) }()
	return guest{s, t}
}

// read returns all that a TCP server says.
func (g guest) read(address string) (string, error) {
	to := netip.MustParseAddrPort(address)
	conn, err := gonet.DialContextTCP(g.t.Context(), g.Stack, fullAddress(to.Addr(), to.Port()), ipv4.ProtocolNumber)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	text, err := io.ReadAll(conn)
	return string(text), err
}

func (g guest) lookUp(name string) *dns.Msg {
	conn, err := gonet.DialUDP(g.Stack, nil, new(fullAddress(Gateway.Addr(), 53)), ipv4.ProtocolNumber)
	if err != nil {
		g.t.Fatal(err)
	}
	defer conn.Close()
	client := &dns.Client{Timeout: time.Minute}
	reply, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion(name, dns.TypeA), &dns.Conn{Conn: conn})
	if err != nil {
		g.t.Fatal(err)
	}
	return reply
}

// saying returns a connection whose far end says text.
func saying(text string) net.Conn {
	near, far := net.Pipe()
	go func() { fmt.Fprintf(far, "%s", text); far.Close() }()
	return near
}

func start(t *testing.T, config Config) *LAN {
	t.Helper()
	l, err := New(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func TestAnIsolatedNetworkReachesOnlyItself(t *testing.T) {
	l := start(t, Config{
		Aliases: []netip.Addr{netip.MustParseAddr("169.254.1.1")},
		Service: func(_ context.Context, to netip.AddrPort) (net.Conn, error) {
			return saying(fmt.Sprint("service ", to)), nil
		},
	})
	a, b := plugGuest(t, l, 10), plugGuest(t, l, 11)
	listener, err := gonet.ListenTCP(b.Stack, fullAddress(Host(11).Addr(), 80), ipv4.ProtocolNumber)
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		if conn, err := listener.Accept(); err == nil {
			splice.Join(conn, saying("neighbour"))
		}
	}()
	for address, want := range map[string]string{
		"192.0.2.11:80":  "neighbour",
		"192.0.2.1:5000": "service 192.0.2.1:5000",
		"169.254.1.1:80": "service 169.254.1.1:80",
		"203.0.113.5:80": "",
	} {
		if got, err := a.read(address); got != want || (err != nil) != (want == "") {
			t.Errorf("%s said %q: %v", address, got, err)
		}
	}
	if reply := a.lookUp("registry.keelson.test."); len(reply.Answer) != 1 {
		t.Errorf("the gateway's name: %v", reply)
	}
	if reply := a.lookUp("outside.example."); reply.Rcode != dns.RcodeNameError {
		t.Errorf("an outside name: %v", reply)
	}
}

func TestAnOpenNetworkReachesTheOutsideButNotTheHostsMetadata(t *testing.T) {
	var mu sync.Mutex
	var dialled []string
	l := start(t, Config{
		Nameservers: func() []string { return []string{"203.0.113.53:53"} },
		Outside: func(_ context.Context, network, address string) (net.Conn, error) {
			mu.Lock()
			defer mu.Unlock()
			dialled = append(dialled, network+" "+address)
			if network == "tcp" {
				return saying("outside"), nil
			}
			near, far := net.Pipe()
			go func() {
				server := &dns.Conn{Conn: far}
				if query, err := server.ReadMsg(); err == nil {
					_ = server.WriteMsg(new(dns.Msg).SetRcode(query, dns.RcodeNotZone))
				}
			}()
			return near, nil
		},
	})
	g := plugGuest(t, l, 10)
	if got, err := g.read("203.0.113.5:443"); got != "outside" {
		t.Errorf("got %q: %v", got, err)
	}
	if reply := g.lookUp("outside.example."); reply.Rcode != dns.RcodeNotZone {
		t.Errorf("the reply is not the outside server's: %v", reply)
	}
	for _, address := range []string{"169.254.1.1:80", "168.63.129.16:80", "192.0.2.1:22"} {
		if got, err := g.read(address); err == nil {
			t.Errorf("%s said %q", address, got)
		}
	}
	mu.Lock()
	defer mu.Unlock()
	if !slices.Equal(dialled, []string{"tcp 203.0.113.5:443", "udp 203.0.113.53:53"}) {
		t.Errorf("it dialled %v", dialled)
	}
}

func TestTheSwitchFloodsMulticastAndNotUnicast(t *testing.T) {
	var s ports
	a, b, c := s.add(), s.add(), s.add()
	frame := func(to, from net.HardwareAddr) []byte { return slices.Concat(to, from, []byte{0x86, 0xdd}) }
	s.deliver(a, frame(net.HardwareAddr{0x33, 0x33, 0, 0, 0, 1}, Host(10).MAC()))
	s.deliver(b, frame(Host(10).MAC(), Host(11).MAC()))
	if len(a) != 1 || len(b) != 1 || len(c) != 1 {
		t.Errorf("the ports got %d, %d and %d frames", len(a), len(b), len(c))
	}
}
