package firewall

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/kernel/sysctl"
	"github.com/keelson-os/keelson/network/podnet"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func nft(t *testing.T, script string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "nft", "-f", "-")
	cmd.Stdin = strings.NewReader(script)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("nft: %v: %s", err, out)
	}
}

// A place is a network namespace: the node's, which is the test's own, a pod's or the cloud's.
type place struct {
	t      *testing.T
	handle netns.NsHandle
	// near is the node's end of the cable to it.
	near netlink.Link
}

// newSite returns a node that masquerades its pods, and the network beyond its NIC.
func newSite(t *testing.T) (node, cloud place) {
	handle, err := netns.Get()
	must(t, err)
	node = place{t: t, handle: handle}
	must(t, sysctl.Set(map[string]string{
		"net.ipv4.ip_forward":              "1",
		"net.ipv6.conf.all.forwarding":     "1",
		"net.ipv6.conf.default.accept_dad": "0",
	}))
	node.hold("lo")
	cloud = node.plug("uplink", "192.0.2.1/24", "2001:db8::1/64")
	must(t, netlink.LinkSetGroup(cloud.near, layout.UplinkGroup))
	node.hold("uplink", "192.0.2.10/24", "2001:db8::10/64")
	node.routeThrough("192.0.2.1", "2001:db8::1")
	nft(t, `table inet cni { chain out { type nat hook postrouting priority srcnat; oifname uplink masquerade; }; }`)
	return node, cloud
}

// do runs a function in the place. The sockets that it opens stay there.
func (p place) do(f func()) {
	runtime.LockOSThread()
	home, err := netns.Get()
	must(p.t, err)
	defer home.Close()
	must(p.t, netns.Set(p.handle))
	f()
	must(p.t, netns.Set(home))
	runtime.UnlockOSThread()
}

func (p place) path() string { return fmt.Sprint("/proc/self/fd/", int(p.handle)) }

// plug makes a place whose eth0 has the addresses, and is wired to a new link of the node's.
func (p place) plug(link string, addresses ...string) place {
	other := place{t: p.t}
	p.do(func() {
		var err error
		other.handle, err = netns.New()
		must(p.t, err)
		must(p.t, sysctl.Set(map[string]string{"net.ipv6.conf.default.accept_dad": "0"}))
	})
	cable := netlink.NewVeth(netlink.NewLinkAttrs())
	cable.Name, cable.PeerName, cable.PeerNamespace = link, "eth0", netlink.NsFd(other.handle)
	must(p.t, netlink.LinkAdd(cable))
	must(p.t, netlink.LinkSetUp(cable))
	other.near = cable
	other.hold("lo")
	other.hold("eth0", addresses...)
	return other
}

// hold brings a link up, and gives it addresses.
func (p place) hold(name string, addresses ...string) {
	p.do(func() {
		link, err := netlink.LinkByName(name)
		must(p.t, err)
		must(p.t, netlink.LinkSetUp(link))
		for _, address := range addresses {
			must(p.t, podnet.AddAddress(link, netip.MustParsePrefix(address)))
		}
	})
}

func (p place) routeThrough(gateways ...string) {
	p.do(func() {
		for _, gateway := range gateways {
			must(p.t, netlink.RouteReplace(&netlink.Route{Gw: net.ParseIP(gateway)}))
		}
	})
}

// serve answers "hello" at each address, by TCP and by UDP.
func (p place) serve(addresses ...string) {
	for _, address := range addresses {
		p.do(func() {
			stream, err := new(net.ListenConfig).Listen(p.t.Context(), "tcp", address)
			must(p.t, err)
			packets, err := new(net.ListenConfig).ListenPacket(p.t.Context(), "udp", address)
			must(p.t, err)
			go greetStreams(stream)
			go greetPackets(packets)
		})
	}
}

func greetStreams(l net.Listener) {
	for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
		_, _ = io.WriteString(conn, "hello") // The caller notices.
		conn.Close()
	}
}

func greetPackets(conn net.PacketConn) {
	for _, from, err := conn.ReadFrom(nil); err == nil; _, from, err = conn.ReadFrom(nil) {
		_, _ = conn.WriteTo([]byte("hello"), from) // The caller notices.
	}
}

// call returns why a server, such as "tcp 192.0.2.1:80", has not answered within the time.
func (p place) call(server string, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(p.t.Context(), patience)
	defer cancel()
	network, address, _ := strings.Cut(server, " ")
	var conn net.Conn
	var err error
	p.do(func() { conn, err = new(net.Dialer).DialContext(ctx, network, address) })
	if err != nil {
		return err
	}
	defer conn.Close()
	must(p.t, conn.SetDeadline(time.Now().Add(patience)))
	if network == "udp" {
		_, err = conn.Write([]byte("?"))
		must(p.t, err)
	}
	_, err = conn.Read(make([]byte, 1))
	return err
}

func (p place) reaches(servers ...string) {
	p.t.Helper()
	for _, server := range servers {
		if err := p.call(server, 20*time.Second); err != nil {
			p.t.Errorf("%s does not answer: %v", server, err)
		}
	}
}

func (p place) misses(servers ...string) {
	p.t.Helper()
	for _, server := range servers {
		if p.call(server, 200*time.Millisecond) == nil {
			p.t.Errorf("%s answers", server)
		}
	}
}
