package firewall

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/kernel/sysctl"
	"github.com/keelson-os/keelson/network/networktest"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/node/platform"
	"github.com/keelson-os/keelson/services/node/platform/platformtest"
)

const (
	vpcRouter6    = "fe80::4001:c0ff:fe00:201"
	vpcNeighbour  = "192.0.2.77"
	vpcNeighbour6 = "2001:db8:0:1:0:77::"
)

// newVPC returns the far end of the machine's one cable: its router, its metadata server, and a neighbour in its
// subnet. The socket gets the DHCP messages that are sent to the server's own address.
func newVPC(t *testing.T, vm platformtest.VM, cloud platformtest.StandIn) (vpc place, unicast net.PacketConn) {
	home, err := netns.Get()
	must(t, err)
	vpc = place{t: t, handle: home}.plug("nic", vm.Gateway.String()+"/24", vpcRouter6+"/64", "2001:db8:0:1::1/64")
	must(t, netlink.LinkSetHardwareAddr(vpc.near, vm.MAC))
	vpc.hold("lo", "169.254.169.254/32", vpcNeighbour+"/32", vpcNeighbour6+"/128")
	vpc.do(func() {
		// The router answers ARP only for its own address, so nothing else is on the link.
		must(t, sysctl.Set(map[string]string{"net.ipv4.conf.eth0.arp_ignore": "1"}))
		metadata, err := new(net.ListenConfig).Listen(t.Context(), "tcp", platformtest.Metadata)
		must(t, err)
		go func() { _ = http.Serve(metadata, cloud.Servers[platformtest.Metadata]) }() // until the process ends
		raw, err := nclient4.NewRawUDPConn("eth0", dhcpv4.ServerPort)
		must(t, err)
		go answerDHCP(raw, vm, cloud.DHCP)
		unicast, err = new(net.ListenConfig).ListenPacket(t.Context(), "udp4", "169.254.169.254:67")
		must(t, err)
	})
	return vpc, unicast
}

// answerDHCP grants a lease that is due for renewal after five seconds.
func answerDHCP(conn net.PacketConn, vm platformtest.VM, options []dhcpv4.Modifier) {
	buf := make([]byte, 1500)
	for {
		n, _, err := conn.ReadFrom(buf)
		if err != nil {
			return
		}
		request, err := dhcpv4.FromBytes(buf[:n])
		if err != nil {
			continue
		}
		kind := dhcpv4.MessageTypeAck
		if request.MessageType() == dhcpv4.MessageTypeDiscover {
			kind = dhcpv4.MessageTypeOffer
		}
		reply, _ := dhcpv4.NewReplyFromRequest(request, append([]dhcpv4.Modifier{
			dhcpv4.WithMessageType(kind),
			dhcpv4.WithYourIP(vm.Address.Addr().AsSlice()),
			dhcpv4.WithLeaseTime(3600),
			dhcpv4.WithOption(dhcpv4.OptRenewTimeValue(5 * time.Second)),
		}, options...)...)
		_, _ = conn.WriteTo(reply.ToBytes(), &net.UDPAddr{IP: net.IPv4bcast, Port: dhcpv4.ClientPort})
	}
}

// connect opens a connection from one of the place's addresses, and closes it.
func (p place) connect(from, to string, port int, within time.Duration) (err error) {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}, Timeout: within}
	p.do(func() {
		var conn net.Conn
		if conn, err = dialer.DialContext(p.t.Context(), "tcp", net.JoinHostPort(to, fmt.Sprint(port))); err == nil {
			conn.Close()
		}
	})
	return err
}

// startNetwork runs the base firewall and the uplink, with the plans that are sent to it.
func startNetwork(t *testing.T, plans <-chan uplink.Plan) *atomic.Pointer[uplink.State] {
	run := func(ctx context.Context, input []byte, name string, args ...string) ([]byte, error) {
		cmd := exec.CommandContext(ctx, name, args...)
		cmd.Stdin = bytes.NewReader(input)
		return cmd.CombinedOutput()
	}
	drivers, devices := graphtest.Given[*modules.Index]("devices", nil)
	guarded, plan := graph.NewValue[Guarded]("the base rules"), graph.NewValue[uplink.Plan]("the plan")
	settings := graph.Service{Name: "settings", Provides: graph.Keys(plan), Run: func(ctx context.Context) error {
		for p := range plans {
			plan.Provide(ctx, p)
		}
		return nil
	}}
	out, last := uplink.NewOutputs(), new(atomic.Pointer[uplink.State])
	observer := graph.Service{Name: "observer", Watches: graph.Keys(out.State), Run: func(ctx context.Context) error {
		for state := range out.State.Watch(ctx) {
			last.Store(&state)
		}
		return nil
	}}
	network := uplink.Uplink{
		LinkType:   "veth",
		ResolvConf: filepath.Join(t.TempDir(), "resolv.conf"),
		Devices:    drivers,
		Guarded:    guarded,
		Plan:       plan,
		State:      out.Leases,
	}
	base, address := New(run).Base(drivers, guarded), uplink.Choose(out.Leases, out.State, out.Address)
	graphtest.Run(t, devices, settings, observer, base, network.Service(), address)
	return last
}

func TestANodeWorksOnGCPsNetwork(t *testing.T) {
	if !networktest.InOwnNetwork(t) {
		return
	}
	const own, own6, closedPort, patience = "192.0.2.10", "2001:db8:0:1:0:10::", 9999, 30 * time.Second
	vm := platformtest.Example(nil)
	cloud := platformtest.GCP(vm)
	cloud.EditNIC(0, func(nic *platformtest.GCPNIC) { nic.IPv6s, nic.GatewayIPv6 = []string{own6}, vpcRouter6 })
	vpc, unicast := newVPC(t, vm, cloud.StandIn)
	for _, port := range []int{client.Port, closedPort} {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", fmt.Sprint(":", port))
		must(t, err)
		t.Cleanup(func() { listener.Close() })
	}

	plans := make(chan uplink.Plan)
	defer close(plans)
	state := startNetwork(t, plans)
	await := func(addresses string) {
		t.Helper()
		want := fmt.Sprint(own, " ", addresses, " 1460 1400 [169.254.169.254] [169.254.169.254]")
		graphtest.Eventually(t, patience, func() error {
			s := cmp.Or(state.Load(), &uplink.State{})
			pods := podnet.Settings{Encrypted: true}.MTU(s.MTU)
			if got := fmt.Sprint(s.Primary, s.Addresses, s.MTU, pods, s.Nameservers, s.TimeServers); got != want {
				return fmt.Errorf("\n got %s\nwant %s", got, want)
			}
			return nil
		})
	}
	plans <- uplink.Plan{Known: true}
	await("[" + own + "/32]")
	must(t, vpc.connect(vpcNeighbour, own, client.Port, patience))
	if vpc.connect(vpcNeighbour, own, closedPort, 200*time.Millisecond) == nil {
		t.Error("the firewall is not in force")
	}

	direct := platform.Machine{HTTP: &http.Client{Transport: &http.Transport{}}}
	instance, err := platform.GCP{}.Describe(t.Context(), direct)
	must(t, err)
	plans <- uplink.Plan{Network: instance.Network, Known: true}
	await("[" + own + "/32 " + own6 + "/128]")
	must(t, vpc.connect(vpcNeighbour6, own6, client.Port, patience))

	must(t, unicast.SetReadDeadline(time.Now().Add(patience)))
	_, from, err := unicast.ReadFrom(make([]byte, 1500))
	if err != nil || from.String() != own+":68" {
		t.Errorf("the lease is renewed from %v: %v", from, err)
	}
}
