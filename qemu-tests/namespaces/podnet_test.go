package namespaces

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/lan"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A podPair is a controller and a worker that run the pods of pair.yaml.
type podPair struct{ rig.Cluster }

func (p podPair) podsTalkInBothFamilies(t *testing.T) {
	p.AwaitJSONPath(t, rig.Worker, "{.items[*].metadata.name}", "nodes",
		"--selector=node-role.kubernetes.io/worker,!node-role.kubernetes.io/control-plane")
	ranges := p.Kubectl(t, "get", "node", rig.Worker, "-o", "jsonpath={.spec.podCIDRs}")
	rig.Equal(t, "the worker's ranges", ranges, `["10.244.1.0/24","fd00:10:0:1::/64"]`)
	rig.Equal(t, "a pod's addresses", len(p.PodAddresses(t, "right")), 2)
	p.Exchange(t, 1500)
	p.AwaitPage(t, p.NodeDialer(t, rig.Worker, 8088)) // a hostPort

	services := strings.Fields(p.Kubectl(t, "get", "service", "web", "-o", "jsonpath={.spec.clusterIPs[*]}"))
	p.AwaitReach(t, "other", map[string]bool{
		"web:80":                            true,
		net.JoinHostPort(services[0], "80"): true,
		net.JoinHostPort(services[1], "80"): true,
		"192.0.2.10:8088":                   true, // masqueraded
	})
}

func (p podPair) policiesBlockWhatTheyShould(t *testing.T) {
	left, right := p.PodAddresses(t, "left"), p.PodAddresses(t, "right")
	both := func(addresses []string, on8080, on9090 bool) map[string]bool {
		want := map[string]bool{}
		for _, address := range addresses {
			want[net.JoinHostPort(address, "8080")] = on8080
			want[net.JoinHostPort(address, "9090")] = on9090
		}
		return want
	}
	p.AwaitReach(t, "other", both(slices.Concat(left, right), true, true))

	p.ApplyTestdata(t, "policies.yaml")
	p.AwaitReach(t, "left", both(right, true, false))
	p.AwaitReach(t, "right", both(left, true, true))
	fromOther := both(right, false, false)
	fromOther[net.JoinHostPort(left[0], "9090")] = true // by the block of IPv4 addresses
	fromOther[net.JoinHostPort(left[1], "9090")] = false
	fromOther[net.JoinHostPort(left[1], "8080")] = true // by the range of ports
	p.AwaitReach(t, "other", fromOther)
	// The answer must not be mistaken for the server's own address.
	p.Shows(t, "Address: 10.96.0.1\n", "kubectl", "exec", "other", "--",
		"nslookup", "-type=a", "kubernetes.default.svc.cluster.local")
	awaitAddress(t, p.Cluster, "other", "kubernetes.default.svc.cluster.local", kubeDNSAddress, "10.96.0.1")

	p.Kubectl(t, "delete", "networkpolicies", "--all")
	p.AwaitReach(t, "other", both(right, true, true))
}

// aLoadBalancerOutlivesItsNode leaves the worker off.
func (p podPair) aLoadBalancerOutlivesItsNode(t *testing.T) {
	const (
		announcer = `{.metadata.annotations.keelson\.io/announced-by}`
		excluded  = "node.kubernetes.io/exclude-from-external-load-balancers"
	)
	p.AwaitJSONPath(t, "192.0.2.208 2001:db8::101", "{..ingress[*].ip}", "service", "web")
	p.Kubectl(t, "label", "node", rig.Node, excluded+"=")
	p.AwaitJSONPath(t, rig.Worker, announcer, "service", "web")
	p.Kubectl(t, "label", "node", rig.Node, excluded+"-")
	// Its endpoints would drop a dead node's pod only after minutes.
	p.Kubectl(t, "label", "pod", "right", "serves-")
	balancer := p.Dialer(t, "192.0.2.208:80")
	p.AwaitPage(t, balancer)
	rig.Equal(t, "the announcing node", p.Kubectl(t, "get", "service", "web", "-o", "jsonpath="+announcer), rig.Worker)

	var advertised atomic.Bool
	controller := p.Machine(t).Host.MAC()
	see := func(frame []byte) {
		if advertisesNeighbour(frame, controller, netip.MustParseAddr("2001:db8::101")) {
			advertised.Store(true)
		}
	}
	p.WatchFrames(t, see, func() {
		p.Run(t, "vm", "cut", rig.Worker)
		p.AwaitPage(t, balancer)
		// The IPv4 address is taken first, and may serve the page before the other has been announced.
		graphtest.Eventually(t, p.Patience, func() error {
			if !advertised.Load() {
				return errors.New("the controller has not advertised the IPv6 address")
			}
			return nil
		})
	})
}

// advertisesNeighbour reports whether an Ethernet frame is a sender's neighbour advertisement for an IPv6 address.
func advertisesNeighbour(frame []byte, sender net.HardwareAddr, target netip.Addr) bool {
	const advertisement, typeAt, targetAt = 136, 54, 62
	return len(frame) >= targetAt+16 && bytes.Equal(frame[6:12], sender) &&
		frame[typeAt] == advertisement && netip.AddrFrom16([16]byte(frame[targetAt:])) == target
}

func TestLongRoutedIPv6Only(t *testing.T) {
	t.Parallel()
	c := rig.New(t, localcluster.Namespaces,
		"podNetwork: routed", `podCIDRs: ["fd00:10::/48"]`, `serviceCIDRs: ["fd00:96::/112"]`)
	c.StartPair(t)
	if !rig.InTheClear(c.Frames(t, func() { c.Exchange(t, 1500) })) {
		t.Error("the payload was not seen on the LAN")
	}
	c.AwaitReach(t, "other", map[string]bool{"web:80": true})
	c.AwaitShell(t, "other", "nc kubernetes.default.svc.cluster.local 443 </dev/null && echo open", "open")

	// A member may call from an IPv6 address of the LAN, as the first release's service proxy does.
	c.RunPod(t, rig.Pod{Name: "server", Node: rig.Node, Script: "httpd -f -p 8080"})
	server, worker := c.PodAddresses(t, "server")[0], c.Inside(t, rig.Worker).Network()
	for network, address := range map[rig.Network]string{
		c.Inside(t, rig.Node).Network(): "2001:db8::a/64",
		worker:                          "2001:db8::b/64",
	} {
		if err := network.Do(func() error {
			routes, err := netlink.RouteGet(lan.Gateway.Addr().AsSlice())
			if err != nil {
				return err
			}
			link := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: routes[0].LinkIndex}}
			return netlink.AddrAdd(link,
				&netlink.Addr{IPNet: ranges.ToIPNet(netip.MustParsePrefix(address)), Flags: unix.IFA_F_NODAD})
		}); err != nil {
			t.Fatal(err)
		}
	}
	if err := worker.Do(func() error {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP("2001:db8::b")}, Timeout: c.Patience}
		conn, err := dialer.DialContext(t.Context(), "tcp", net.JoinHostPort(server, "8080"))
		if err != nil {
			return err
		}
		return conn.Close()
	}); err != nil {
		t.Error(err)
	}
}

func TestLongAnotherCNIPlugin(t *testing.T) {
	t.Parallel()
	c := rig.New(t, localcluster.Namespaces, "podNetwork: none", "proxy: false", "dns: false")
	c.Run(t, c.Up()...)
	c.AllowPrivileges(t)
	services := c.Services(t)
	for _, name := range []string{"proxy", "dns", "network-policy"} {
		rig.Equal(t, name, services[name].State, "off")
	}
	const ready = `{..conditions[?(@.type=="Ready")].status}`
	c.AwaitJSONPath(t, "False", ready, "node", rig.Node)

	installer := rig.Busybox(t)
	plugin := rig.Program(t, "github.com/containernetworking/plugins/plugins/main/ptp")
	installer.Programs["ptp"] = plugin.Programs["ptp"]
	c.Run(t, "images", "import", rig.Archive(t, installer, rig.BusyboxImage))
	c.ApplyTestdata(t, "cni.yaml")
	c.AwaitJSONPath(t, "True", ready, "node", rig.Node)
	c.RunPod(t, rig.Pod{Name: "networked"})
	rig.Equal(t, "the pod's address", strings.Join(c.PodAddresses(t, "networked"), " "), "172.30.0.2")
	c.Shell(t, "networked", "ping -c 1 192.0.2.10")
	c.Shows(t, "nameserver 10.96.0.10\n", "kubectl", "exec", "networked", "--", "cat", "/etc/resolv.conf")

	// The plugin's range is not Keelson's. A worker has another, on a link of its own, and no tunnel.
	c.Run(t, c.Up("--workers", "1")...)
	c.RunPod(t, rig.Pod{Name: "server", Node: rig.Node, Script: "httpd -f -p 8080"})
	server := c.PodAddresses(t, "server")[0]
	controller, worker := c.Inside(t, rig.Node), c.Inside(t, rig.Worker)
	checkTunnels(t, worker.Network(), controller.Network(), controller.Host.Addr())
	const foreign = "172.31.0.2"
	if err := worker.Network().Do(func() error {
		if err := podnet.AddAddress(
			&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}},
			netip.MustParsePrefix(foreign+"/32"),
		); err != nil {
			return err
		}
		return netlink.RouteAdd(&netlink.Route{
			Dst: ranges.ToIPNet(netip.MustParsePrefix(server + "/32")),
			Gw:  controller.Host.Addr().AsSlice(),
			Src: net.ParseIP(foreign),
		})
	}); err != nil {
		t.Fatal(err)
	}
	// The answers find their way, and nothing says that a member's pods have that address.
	controller.Network().Route(t, worker.Host.Addr(), "0.0.0.0/0")
	awaitReach(t, worker.Network(), map[string]bool{server + ":8080": false})
	controller.Network().Route(t, worker.Host.Addr(), "172.31.0.0/24")
	awaitReach(t, worker.Network(), map[string]bool{server + ":8080": true})
}
