package firewall

import (
	"errors"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/network/metadataguard"
	"github.com/keelson-os/keelson/network/networktest"
	"github.com/keelson-os/keelson/network/ranges"
)

// A cloudSite is a node with a pods' bridge, on a network that stands in for every cloud's metadata service.
type cloudSite struct {
	t           *testing.T
	node, cloud place
	bridge      netlink.Link
}

func metadataServers() []string {
	return []string{
		"tcp 169.254.169.254:80", "tcp 168.63.129.16:80", "tcp 168.63.129.16:32526",
		"tcp [fd00:ec2::254]:80", "tcp [fd20:ce::254]:80",
		"tcp 10.96.0.5:80", // a Service, whose endpoint is the wire server
	}
}

func newCloudSite(t *testing.T) cloudSite {
	s := cloudSite{t: t, bridge: &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "pods"}}}
	s.node, s.cloud = newSite(t)
	s.cloud.hold("lo", "169.254.169.254/32", "168.63.129.16/32", "fd00:ec2::254/128", "fd20:ce::254/128")
	s.cloud.serve("169.254.169.254:80", "168.63.129.16:80", "168.63.129.16:32526", "[fd00:ec2::254]:80",
		"[fd20:ce::254]:80", "169.254.169.254:53", "168.63.129.16:53", "[fd20:ce::254]:53", "192.0.2.1:80")
	s.bridge.Attrs().HardwareAddr = net.HardwareAddr{2, 0, 0, 0, 0, 1}
	must(t, netlink.LinkAdd(s.bridge))
	s.node.hold("pods", "10.244.0.1/24", "fd00:10::1/64")
	const services = `table ip proxy {
chain services {
ip daddr 10.96.0.5 dnat to 168.63.129.16
ip daddr 192.0.2.10 tcp dport 30001 dnat to 168.63.129.16:80
ip daddr 192.0.2.10 tcp dport 30002 dnat to 10.244.0.2:80
}
chain in { type nat hook prerouting priority dstnat; jump services; }
chain out { type nat hook output priority -100; jump services; }
}`
	nft(t, services)
	return s
}

// bridged starts a pod as Keelson's own network and flannel do.
func (s cloudSite) bridged(name, number string) place {
	pod := s.node.plug(name, "10.244.0."+number+"/24", "fd00:10::"+number+"/64")
	must(s.t, netlink.LinkSetMaster(pod.near, s.bridge))
	pod.routeThrough("10.244.0.1", "fd00:10::1")
	return pod
}

// routed starts a pod as Calico does, in ranges that the node has never heard of.
func (s cloudSite) routed(name, number string) place {
	pod := s.node.plug(name, "172.30."+number+".2/24", "fd00:30:"+number+"::2/64")
	s.node.hold(name, "172.30."+number+".1/24", "fd00:30:"+number+"::1/64")
	pod.routeThrough("172.30."+number+".1", "fd00:30:"+number+"::1")
	return pod
}

func (s cloudSite) load(noMetadata bool) {
	f := facts{podNetwork: config.PodNetworkNone, pods: ranges.Parse([]string{"10.244.0.0/16"}), noMetadata: noMetadata}
	nft(s.t, string(f.rules()))
}

func (s cloudSite) admit(pods ...place) (all []metadataguard.Port) {
	for _, pod := range pods {
		ports, err := metadataguard.PortsOf(pod.path())
		must(s.t, err)
		all = append(all, ports...)
	}
	nft(s.t, metadataguard.Admit(all))
	return all
}

func TestPodsReachTheCloudsDNSButNotItsMetadata(t *testing.T) {
	if !networktest.InOwnNetwork(t) {
		return
	}
	s := newCloudSite(t)
	pods := []place{s.bridged("a", "2"), s.routed("b", "2")}
	const nodePort = "tcp 192.0.2.10:30001" // as another node's pod calls it
	s.load(true)
	s.cloud.reaches(nodePort)
	for _, pod := range pods {
		pod.reaches(metadataServers()...)
	}
	for _, load := range []func(){func() { nft(t, string(facts{}.rules())) }, func() { s.load(false) }} {
		load()
		s.node.reaches(metadataServers()...)
		s.cloud.misses(nodePort)
		for _, pod := range pods {
			pod.reaches("tcp 192.0.2.1:80", "udp 169.254.169.254:53", "tcp 169.254.169.254:53")
			pod.reaches("udp 168.63.129.16:53", "udp [fd20:ce::254]:53")
			pod.misses("udp 169.254.169.254:80")
			pod.misses(metadataServers()...)
			for _, server := range []string{"tcp 169.254.169.254:80", "tcp [fd00:ec2::254]:80"} {
				if err := pod.call(server, 20*time.Second); !errors.Is(err, syscall.ECONNREFUSED) {
					t.Errorf("%s is not refused at once: %v", server, err)
				}
			}
		}
	}
}

func TestAHealthCheckFromTheWireServerGetsAPodsAnswer(t *testing.T) {
	if !networktest.InOwnNetwork(t) {
		return
	}
	s := newCloudSite(t)
	s.bridged("a", "2").serve("10.244.0.2:80")
	s.load(false)
	s.cloud.do(func() {
		prober := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(168, 63, 129, 16)}, Timeout: 20 * time.Second}
		conn, err := prober.DialContext(t.Context(), "tcp", "192.0.2.10:30002")
		must(t, err)
		conn.Close()
	})
}

func TestTheRightToMetadataStaysWithItsPod(t *testing.T) {
	if !networktest.InOwnNetwork(t) {
		return
	}
	s := newCloudSite(t)
	bridged, routed := s.bridged("a", "2"), s.routed("b", "2")
	others := []place{s.bridged("c", "3"), s.routed("d", "3")}
	s.load(false)
	ports := s.admit(bridged, routed)
	s.load(false) // PID 1 loads its rules again at each change to the membership
	bridged.reaches(metadataServers()...)
	routed.reaches(metadataServers()...)
	for _, pod := range others {
		pod.misses(metadataServers()...)
	}

	// A neighbour that takes the pod's address gets no answers, neither to its own questions nor to the pod's.
	twin := s.bridged("e", "2")
	twin.reaches("tcp 192.0.2.1:80")
	twin.misses(metadataServers()...)
	var overheard net.PacketConn
	twin.do(func() {
		var err error
		overheard, err = new(net.ListenConfig).ListenPacket(t.Context(), "ip4:tcp", "")
		must(t, err)
	})
	neighbour := &netlink.Neigh{LinkIndex: ports[0].Bridge, IP: net.IPv4(10, 244, 0, 2), State: netlink.NUD_PERMANENT}
	twins, err := metadataguard.PortsOf(twin.path())
	must(t, err)
	neighbour.HardwareAddr = twins[0].MAC
	must(t, netlink.NeighSet(neighbour))
	bridged.misses("tcp 169.254.169.254:80")
	must(t, overheard.SetDeadline(time.Now().Add(200*time.Millisecond)))
	if _, from, err := overheard.ReadFrom(make([]byte, 1500)); err == nil {
		t.Errorf("the neighbour gets what %s sends to the pod", from)
	}
	must(t, netlink.NeighDel(neighbour))

	// Nor does one that has both of the addresses of a pod that has gone.
	must(t, netlink.LinkDel(bridged.near))
	twin.do(func() {
		link, err := netlink.LinkByName("eth0")
		must(t, err)
		must(t, netlink.LinkSetHardwareAddr(link, ports[0].MAC))
	})
	twin.misses(metadataServers()...)
	must(t, netlink.LinkDel(routed.near))
	heir := s.routed("b", "2")
	heir.reaches("tcp 192.0.2.1:80")
	heir.misses(metadataServers()...)

	s.admit(heir)
	heir.reaches(metadataServers()...)
	s.admit()
	heir.misses(metadataServers()...)
}
