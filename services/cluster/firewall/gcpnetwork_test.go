package firewall_test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/nclient4"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/cluster/firewall"
	"github.com/keelson-os/keelson/services/node/platform"
	"github.com/keelson-os/keelson/services/node/platform/platformtest"
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// isCutOff reports whether the test has a network with no way out. If not, it runs the test again in one.
func isCutOff(t *testing.T) bool {
	const variable = "KEELSON_TEST_CUT_OFF"
	if os.Getenv(variable) != "" {
		if links, err := net.Interfaces(); err != nil || len(links) == 0 || slices.ContainsFunc(links, isUp) {
			t.Fatalf("this is no new network: it has %v: %v", links, err)
		}
		return true
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variable+"=1", "PATH="+os.Getenv("PATH")+":/usr/sbin")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
	return false
}

func isUp(link net.Interface) bool { return link.Flags&net.FlagUp != 0 }

// A vpc is the far end of the machine's one cable: its router, its metadata server, and a neighbour in its subnet.
type vpc struct {
	t       *testing.T
	network netns.NsHandle
}

const (
	vpcRouter6    = "fe80::4001:c0ff:fe00:201"
	vpcNeighbour  = "192.0.2.77"
	vpcNeighbour6 = "2001:db8:0:1:0:77::"
)

// enter calls do in the VPC's network, where the sockets that it opens stay.
func (v *vpc) enter(do func()) {
	runtime.LockOSThread()
	home, err := netns.Get()
	succeed(v.t, err)
	defer home.Close()
	if v.network == 0 {
		v.network, err = netns.New()
		succeed(v.t, err)
	}
	succeed(v.t, netns.Set(v.network))
	do()
	succeed(v.t, netns.Set(home))
	runtime.UnlockOSThread()
}

// plugIn makes the cable. The router answers ARP only for its own address, so nothing else is on the link.
func (v *vpc) plugIn(vm platformtest.VM) {
	t := v.t
	add := func(link netlink.Link, addresses ...string) {
		succeed(t, netlink.LinkSetUp(link))
		for _, p := range ranges.Parse(addresses) {
			succeed(t, netlink.AddrAdd(link, &netlink.Addr{IPNet: ranges.ToIPNet(p), Flags: unix.IFA_F_NODAD}))
		}
	}
	home, err := netns.Get()
	succeed(t, err)
	defer home.Close()
	v.enter(func() {
		cable := netlink.NewVeth(netlink.NewLinkAttrs())
		cable.Name, cable.PeerName, cable.PeerHardwareAddr = "vpc", "eth0", vm.MAC
		cable.PeerNamespace = netlink.NsFd(home)
		succeed(t, netlink.LinkAdd(cable))
		succeed(t, os.WriteFile("/proc/sys/net/ipv4/conf/vpc/arp_ignore", []byte("2"), 0))
		add(cable, vm.Gateway.String()+"/24", vpcRouter6+"/64", "2001:db8:0:1::1/64")
		lo, err := netlink.LinkByName("lo")
		succeed(t, err)
		add(lo, "169.254.169.254/32", vpcNeighbour+"/32", vpcNeighbour6+"/128")
	})
}

// serve starts the servers. The socket that it returns gets the DHCP messages that are sent to the server's address.
func (v *vpc) serve(vm platformtest.VM, cloud platformtest.StandIn) (unicast net.PacketConn) {
	t := v.t
	v.enter(func() {
		metadata, err := new(net.ListenConfig).Listen(t.Context(), "tcp", platformtest.Metadata)
		succeed(t, err)
		go func() { _ = http.Serve(metadata, cloud.Servers[platformtest.Metadata]) }() // until the process ends
		raw, err := nclient4.NewRawUDPConn("vpc", dhcpv4.ServerPort)
		succeed(t, err)
		go answerDHCP(raw, vm, cloud.DHCP)
		unicast, err = new(net.ListenConfig).ListenPacket(t.Context(), "udp4", "169.254.169.254:67")
		succeed(t, err)
	})
	return unicast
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

// reaches connects to the machine from a neighbour.
func (v *vpc) reaches(from, to string, port int, within time.Duration) (err error) {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}, Timeout: within}
	v.enter(func() {
		var conn net.Conn
		if conn, err = dialer.DialContext(v.t.Context(), "tcp", net.JoinHostPort(to, fmt.Sprint(port))); err == nil {
			conn.Close()
		}
	})
	return err
}

// startNetwork runs the base firewall and the uplink, with the plans that are sent to it.
func startNetwork(t *testing.T, plans <-chan uplink.Plan) *atomic.Pointer[uplink.State] {
	nft := func(ctx context.Context, input []byte, name string, args ...string) ([]byte, error) {
		cmd := exec.CommandContext(ctx, name, args...)
		cmd.Stdin = bytes.NewReader(input)
		return cmd.CombinedOutput()
	}
	drivers, devices := graphtest.Given[*modules.Index]("devices", nil)
	guarded, plan := graph.NewValue[firewall.Guarded]("the base rules"), graph.NewValue[uplink.Plan]("the plan")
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
	base, address := firewall.New(nft).Base(drivers, guarded), uplink.Choose(out.Leases, out.State, out.Address)
	graphtest.Run(t, devices, settings, observer, base, network.Service(), address)
	return last
}

func TestANodeWorksOnGCPsNetwork(t *testing.T) {
	if !isCutOff(t) {
		return
	}
	const own, own6, closedPort, patience = "192.0.2.10", "2001:db8:0:1:0:10::", 9999, 30 * time.Second
	vm := platformtest.Example(nil)
	cloud := platformtest.GCP(vm)
	cloud.EditNIC(0, func(nic *platformtest.GCPNIC) { nic.IPv6s, nic.GatewayIPv6 = []string{own6}, vpcRouter6 })
	v := &vpc{t: t}
	v.plugIn(vm)
	unicast := v.serve(vm, cloud.StandIn)
	for _, port := range []int{client.Port, closedPort} {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", fmt.Sprint(":", port))
		succeed(t, err)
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
	succeed(t, v.reaches(vpcNeighbour, own, client.Port, patience))
	if v.reaches(vpcNeighbour, own, closedPort, 200*time.Millisecond) == nil {
		t.Error("the firewall is not in force")
	}

	direct := platform.Machine{HTTP: &http.Client{Transport: &http.Transport{}}}
	instance, err := platform.GCP{}.Describe(t.Context(), direct)
	succeed(t, err)
	plans <- uplink.Plan{Network: instance.Network, Known: true}
	await("[" + own + "/32 " + own6 + "/128]")
	succeed(t, v.reaches(vpcNeighbour6, own6, client.Port, patience))

	succeed(t, unicast.SetReadDeadline(time.Now().Add(patience)))
	_, from, err := unicast.ReadFrom(make([]byte, 1500))
	if err != nil || from.String() != own+":68" {
		t.Errorf("the lease is renewed from %v: %v", from, err)
	}
}
