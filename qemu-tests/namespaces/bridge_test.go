package namespaces

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// onlyRight is a Service that the controller can only pass on to the worker.
const onlyRight = `apiVersion: v1
kind: Service
metadata: {name: right}
spec: {type: NodePort, selector: {app: right}, ports: [{port: 80, targetPort: http, nodePort: 30080}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: only-the-page}
spec: {podSelector: {matchLabels: {app: right}}, ingress: [{ports: [{port: 8080}]}]}
`

func TestLongAClusterMovesOntoBridges(t *testing.T) {
	c := rig.New(t, localcluster.Namespaces,
		"podNetwork: routed", "virtualIP: 192.0.2.200", "loadBalancerCIDRs: [192.0.2.208/32]")
	c.StartPair(t)
	c.Apply(t, onlyRight)
	c.Configure(t, "network: {bridges: [{name: br0, members: [{driver: tun}]}]}\n")
	c.Shows(t, "br0", "--node", rig.Worker, "inspect", "links")
	controller, worker := c.Machine(t).Host.Addr(), c.Named(t, rig.Worker).Host.Addr()
	awaitReach := func(t *testing.T, from rig.Network, address string) {
		t.Helper()
		graphtest.Eventually(t, c.Patience, func() error {
			if !from.Reaches(t.Context(), address) {
				return fmt.Errorf("%s does not answer", address)
			}
			return nil
		})
	}

	t.Run("ANodePortLeadsBackOutOfTheBridge", func(t *testing.T) { c.AwaitPage(t, c.NodeDialer(t, rig.Node, 30080)) })
	t.Run("FloatingAddressesMoveToo", func(t *testing.T) {
		c.AwaitPage(t, c.Dialer(t, "192.0.2.208:80"))
		awaitReach(t, c.Inside(t, rig.Worker).Network(), "192.0.2.200:6443")
	})
	t.Run("PoliciesHoldBetweenPodsOfOneNode", func(t *testing.T) {
		right := c.PodAddresses(t, "right")[0]
		c.AwaitReach(t, "other", map[string]bool{right + ":8080": true, right + ":9090": false, "right:80": true})
	})
	t.Run("AGuestIsAStrangerOnTheLAN", func(t *testing.T) {
		guest := c.Inside(t, rig.Node).PodNetwork(t, "left")
		joinBridge(t, c.Inside(t, rig.Node).Network(), guest, "192.0.2.99/24")
		awaitReach(t, guest, worker.String()+":7443")
		awaitReach(t, guest, controller.String()+":7443")
		if guest.Reaches(t.Context(), controller.String()+":10250") {
			t.Error("it reaches the kubelet of its node")
		}
	})
}

// joinBridge gives a pod a further link, on a node's br0, as Multus and the plugin "bridge" would.
func joinBridge(t *testing.T, node, pod rig.Network, address string) {
	t.Helper()
	cable := netlink.NewVeth(netlink.NewLinkAttrs())
	cable.Name, cable.PeerName, cable.PeerNamespace = "guest", "net1", netlink.NsPid(pod)
	err := node.Do(func() error {
		if err := netlink.LinkAdd(cable); err != nil {
			return err
		}
		bridge, err := netlink.LinkByName("br0")
		if err != nil {
			return err
		}
		if err := netlink.LinkSetMaster(cable, bridge); err != nil {
			return err
		}
		return netlink.LinkSetUp(cable)
	})
	if err != nil {
		t.Fatal(err)
	}
	err = pod.Do(func() error {
		link, err := netlink.LinkByName("net1")
		if err != nil {
			return err
		}
		if err := netlink.LinkSetUp(link); err != nil {
			return err
		}
		return netlink.AddrAdd(link, &netlink.Addr{IPNet: ranges.ToIPNet(netip.MustParsePrefix(address))})
	})
	if err != nil {
		t.Fatal(err)
	}
}
