package namespaces

import (
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// dualStack is a controller and a worker. IPv6 comes first, so the apiserver calls kubelets by that.
type dualStack struct{ rig.Cluster }

func TestLongNodesHaveTheirMachinesAddresses(t *testing.T) {
	t.Parallel()
	d := dualStack{rig.New(t, localcluster.Namespaces, "podNetwork: routed",
		`podCIDRs: ["fd00:10::/48", 10.244.0.0/16]`, `serviceCIDRs: ["fd00:96::/112", 10.96.0.0/16]`)}
	clitest.InTurn(t, []clitest.Step{
		{Name: "WithoutIPv6ItIsThePodsGateway", Run: d.withoutIPv6},
		{Name: "ALateAdvertisementGivesTheWorkerItsOwn", Run: d.aLateAdvertisement},
		{Name: "TheControllerGetsAStaticOne", Run: d.aStaticAddress},
	})
}

func (d dualStack) awaitAddresses(t *testing.T, node, kind, want string) {
	t.Helper()
	d.AwaitJSONPath(t, want, `{.status.addresses[?(@.type=="`+kind+`")].address}`, "node", node)
}

// describe applies the nodes' documents. The controller has the addressing.
func (d dualStack) describe(t *testing.T, addressing string) {
	d.Configure(t, fmt.Sprintf(`---
{apiVersion: keelson/v1, kind: Node, name: %s, network: {interfaces: [{match: {mac: %q}, %s}]}}
---
{apiVersion: keelson/v1, kind: Node, name: %s, providerID: 'lab://w', externalAddresses: [203.0.113.7]}
`, rig.Node, d.Machine(t).Host.MAC(), addressing, rig.Worker))
}

func (d dualStack) withoutIPv6(t *testing.T) {
	d.StartPair(t)
	d.awaitAddresses(t, rig.Worker, "InternalIP", "fd00:10:0:1::1 192.0.2.11")
	d.describe(t, "slaac: false")
	d.awaitAddresses(t, rig.Worker, "ExternalIP", "203.0.113.7")
	d.AwaitJSONPath(t, "lab://w", "{.spec.providerID}", "node", rig.Worker)
	for name, node := range map[string]string{"on-controller": rig.Node, "on-worker": rig.Worker} {
		d.RunPod(t, rig.Pod{Name: name, Node: node})
		d.Apply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: server-%s}, spec: {nodeName: %s,
  hostNetwork: true, containers: [{name: main, image: %q, ports: [{containerPort: 8099}],
  command: [sh, -c, "mkdir /www; echo up >/www/index.html; httpd -f -p 8099 -h /www"]}]}}`,
			name, node, rig.BusyboxImage))
	}
}

// workersAddress is what the worker makes of the advertised prefix and its MAC address.
func (d dualStack) workersAddress(t *testing.T) string {
	mac, address := d.Named(t, rig.Worker).Host.MAC(), netip.MustParseAddr("2001:db8:7::").As16()
	copy(address[8:], []byte{mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
	return netip.AddrFrom16(address).String()
}

// aLateAdvertisement leaves the controller with no IPv6 on the LAN. It and its pods reach the worker all the same.
func (d dualStack) aLateAdvertisement(t *testing.T) {
	advertise(t, d.Cluster, netip.MustParsePrefix("2001:db8:7::/64"))
	d.awaitAddresses(t, rig.Worker, "InternalIP", d.workersAddress(t)+" 192.0.2.11")
	d.awaitAddresses(t, rig.Worker, "ExternalIP", "203.0.113.7")
	d.awaitAddresses(t, rig.Node, "InternalIP", "fd00:10::1 192.0.2.10")
	d.AwaitShell(t, "on-worker", "echo through the kubelet", "through the kubelet")
	d.AwaitReach(t, "on-controller", map[string]bool{net.JoinHostPort(d.workersAddress(t), "8099"): true})
}

func (d dualStack) aStaticAddress(t *testing.T) {
	d.describe(t, `slaac: false, addresses: [192.0.2.10/24, "2001:db8:7::a/64"], gateway: 192.0.2.1`)
	d.awaitAddresses(t, rig.Node, "InternalIP", "2001:db8:7::a 192.0.2.10")
	d.AwaitReach(t, "on-controller", map[string]bool{net.JoinHostPort(d.workersAddress(t), "8099"): true})
	d.AwaitReach(t, "on-worker", map[string]bool{"[2001:db8:7::a]:8099": true, "web:80": true})
	d.AwaitShell(t, "on-worker", "nc kubernetes.default.svc.cluster.local 443 </dev/null && echo open", "open")
}
