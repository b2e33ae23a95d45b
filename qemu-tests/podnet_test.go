//go:build qemu

package qemutests

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/image"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

const (
	worker  = "worker-1"
	payload = "plaintext\nplaintext\n"
)

// startPair returns a controller and a worker that run the pods of pair.yaml.
func startPair(t *testing.T, settings ...string) *node {
	n := &node{Cluster: rig.New(t, localcluster.QEMU, settings...)}
	return n.withPair(t)
}

func (n *node) withPair(t *testing.T) *node {
	n.Run(t, n.Up("--workers", "1")...)
	n.allowPrivileges(t)
	n.Run(t, "images", "import", rig.Archive(t, rig.Busybox(t), "imported.test/busybox:1"))
	n.kubectl(t, "create", "--validate=false", "-f", "testdata/pair.yaml")
	n.awaitPods(t, "left", "right", "other")
	return n
}

func TestCoreControllerAndWorker(t *testing.T) {
	n := startPair(t, `podCIDRs: [10.244.0.0/16, "fd00:10::/48"]`, `serviceCIDRs: [10.96.0.0/16, "fd00:96::/112"]`, `loadBalancerCIDRs: [192.0.2.208/28, "2001:db8::100/120"]`)
	clitest.InTurn(t, []clitest.Step{
		{Name: "PodsTalkInSecretWithFullPackets", Run: n.podsTalkInSecret},
		{Name: "PoliciesBlockWhatTheyShould", Run: n.policiesBlockWhatTheyShould},
		{Name: "AWorkerHoldsNothingOfTheControllers", Run: n.aWorkerHoldsNothingOfTheControllers},
		{Name: "ALoadBalancerOutlivesItsNode", Run: n.aLoadBalancerOutlivesItsNode},
		{Name: "ARemovedNodeStopsItsPods", Run: n.aRemovedNodeStopsItsPods},
	})
}

func (n *node) addressesOf(t *testing.T, pod string) []string {
	return strings.Fields(n.kubectl(t, "get", "pod", pod, "-o", "jsonpath={.status.podIPs[*].ip}"))
}

// capture returns the LAN's frames while do runs.
func (n *node) capture(t *testing.T, do func()) (frames [][]byte) {
	t.Helper()
	n.watch(t, func(frame []byte) { frames = append(frames, slices.Clone(frame)) }, do)
	return frames
}

// watch shows each of the LAN's frames to see, in another goroutine, while do runs.
func (n *node) watch(t *testing.T, see func(frame []byte), do func()) {
	t.Helper()
	tap, err := n.Local(t).Capture(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var reading sync.WaitGroup
	reading.Go(func() {
		for buf := make([]byte, 1<<16); ; {
			size, err := tap.Read(buf)
			if err != nil {
				return
			}
			see(buf[:size])
		}
	})
	defer reading.Wait()
	defer tap.Close()
	do()
}

func inTheClear(frames [][]byte) bool {
	return slices.ContainsFunc(frames, func(frame []byte) bool { return bytes.Contains(frame, []byte(payload)) })
}

// exchange has left fetch right's page, and ping it with packets of full size, at each of its addresses.
func (n *node) exchange(t *testing.T, mtu int) {
	equal(t, "a pod's MTU", n.shell(t, "left", "cat /sys/class/net/eth0/mtu"), fmt.Sprint(mtu))
	for _, address := range n.addressesOf(t, "right") {
		headers := map[bool]int{true: 28, false: 48}[netip.MustParseAddr(address).Is4()]
		script := fmt.Sprintf("ping -c 1 -W 30 -s %d %s >/dev/null && wget -qO- http://%s/ | grep -c plaintext", mtu-headers, address, net.JoinHostPort(address, "8080"))
		n.Await(t, "10000", "kubectl", "exec", "left", "--", "sh", "-c", script)
	}
}

func (n *node) podsTalkInSecret(t *testing.T) {
	n.Await(t, " worker ", "kubectl", "get", "node", worker)
	equal(t, "the worker's ranges", n.kubectl(t, "get", "node", worker, "-o", "jsonpath={.spec.podCIDRs}"), `["10.244.1.0/24","fd00:10:0:1::/64"]`)
	equal(t, "a pod's addresses", len(n.addressesOf(t, "right")), 2)
	frames := n.capture(t, func() { n.exchange(t, 1440) })
	full := 0
	for _, f := range frames {
		if len(f) < 42 || binary.BigEndian.Uint16(f[12:]) != 0x0800 {
			continue
		}
		if binary.BigEndian.Uint16(f[20:])&0x3fff != 0 {
			t.Error("a packet was fragmented")
		} else if len(f) == 1514 && binary.BigEndian.Uint16(f[36:]) == layout.WireGuardPort {
			full++
		}
	}
	if inTheClear(frames) || full < 100 {
		t.Errorf("of %d frames, %d were WireGuard's and full; the payload was seen: %v", len(frames), full, inTheClear(frames))
	}
	// The capture does show what is not encrypted, such as a hostPort's traffic.
	hostPort := n.Dialer(t, n.Named(t, worker).Host.Addr().String()+":8088")
	if !inTheClear(n.capture(t, func() { n.awaitPage(t, hostPort) })) {
		t.Error("the capture missed a page that was sent in the clear")
	}

	services := strings.Fields(n.kubectl(t, "get", "service", "web", "-o", "jsonpath={.spec.clusterIPs[*]}"))
	n.awaitReach(t, "other", map[string]bool{
		"web:80": true, services[0] + ":80": true, net.JoinHostPort(services[1], "80"): true,
		"192.0.2.10:8088": true, // masqueraded
	})
}

func (n *node) awaitPage(t *testing.T, dial func(context.Context) (net.Conn, error)) {
	t.Helper()
	graphtest.Eventually(t, n.Patience, func() error {
		page, err := rig.GetThrough(t.Context(), dial, "http://page.test/")
		if err == nil && !strings.HasPrefix(page, payload) {
			err = fmt.Errorf("the page is %.100q", page)
		}
		return err
	})
}

// awaitReach waits until a pod gets a page from just those addresses and ports that it should.
func (n *node) awaitReach(t *testing.T, pod string, want map[string]bool) {
	t.Helper()
	var script string
	for target := range want {
		script += fmt.Sprintf("(timeout 8 wget -qO /dev/null http://%s/ 2>/dev/null && echo '%[1]s') &\n", target)
	}
	graphtest.Eventually(t, n.Patience, func() error {
		reached := strings.Fields(n.shell(t, pod, script+"wait"))
		for target, should := range want {
			if slices.Contains(reached, target) != should {
				return fmt.Errorf("%s should reach %v, and reaches %v", pod, want, reached)
			}
		}
		return nil
	})
}

func (n *node) policiesBlockWhatTheyShould(t *testing.T) {
	left, right := n.addressesOf(t, "left"), n.addressesOf(t, "right")
	both := func(addresses []string, on8080, on9090 bool) map[string]bool {
		want := map[string]bool{}
		for _, address := range addresses {
			want[net.JoinHostPort(address, "8080")], want[net.JoinHostPort(address, "9090")] = on8080, on9090
		}
		return want
	}
	n.awaitReach(t, "other", both(slices.Concat(left, right), true, true))
	n.kubectl(t, "create", "--validate=false", "-f", "testdata/policies.yaml")
	n.awaitReach(t, "left", both(right, true, false))
	n.awaitReach(t, "right", both(left, true, true))
	fromOther := both(right, false, false)
	fromOther[left[0]+":9090"], fromOther[net.JoinHostPort(left[1], "9090")], fromOther[net.JoinHostPort(left[1], "8080")] = true, false, true
	n.awaitReach(t, "other", fromOther)
	n.Shows(t, "10.96.0.1", "kubectl", "exec", "other", "--", "nslookup", "-type=a", "kubernetes.default.svc.cluster.local")
	n.kubectl(t, "delete", "networkpolicies", "--all")
	n.awaitReach(t, "other", both(right, true, true))
}

func (n *node) aLoadBalancerOutlivesItsNode(t *testing.T) {
	const announcer, excluded = `jsonpath={.metadata.annotations.keelson\.io/announced-by}`, "node.kubernetes.io/exclude-from-external-load-balancers"
	n.Await(t, "192.0.2.208 2001:db8::101", "kubectl", "get", "service", "web", "-o", "jsonpath={..ingress[*].ip}")
	n.kubectl(t, "label", "node", rig.Node, excluded+"=")
	n.Await(t, worker, "kubectl", "get", "service", "web", "-o", announcer)
	n.kubectl(t, "label", "node", rig.Node, excluded+"-")
	// Its endpoints would drop a dead node's pod only after minutes.
	n.kubectl(t, "label", "pod", "right", "serves-")
	balancer := n.Dialer(t, "192.0.2.208:80")
	n.awaitPage(t, balancer)
	equal(t, "the announcing node", n.kubectl(t, "get", "service", "web", "-o", announcer), worker)

	const advertisement = 136
	var advertised atomic.Bool
	controller := n.Machine(t).Host.MAC()
	n.watch(t, func(f []byte) {
		if len(f) >= 78 && f[54] == advertisement && netip.AddrFrom16([16]byte(f[62:])) == netip.MustParseAddr("2001:db8::101") && bytes.Equal(f[6:12], controller) {
			advertised.Store(true)
		}
	}, func() {
		n.Run(t, "vm", "cut", worker)
		n.awaitPage(t, balancer)
		// The IPv4 address is taken first, and may serve the page before the other has been announced.
		graphtest.Eventually(t, n.Patience, func() error {
			if !advertised.Load() {
				return errors.New("the controller has not advertised the IPv6 address")
			}
			return nil
		})
	})
	n.Run(t, "up")
}

func TestRoutedIPv6Only(t *testing.T) {
	n := startPair(t, "podNetwork: routed", `podCIDRs: ["fd00:10::/48"]`, `serviceCIDRs: ["fd00:96::/112"]`)
	if !inTheClear(n.capture(t, func() { n.exchange(t, 1500) })) {
		t.Error("the payload was not seen on the LAN")
	}
	n.awaitReach(t, "other", map[string]bool{"web:80": true})
	n.Await(t, "open", "kubectl", "exec", "other", "--", "sh", "-c", "nc kubernetes.default.svc.cluster.local 443 </dev/null && echo open")
}

func TestAnotherCNIPlugin(t *testing.T) {
	n := &node{Cluster: rig.New(t, localcluster.QEMU, "podNetwork: none", "proxy: false", "dns: false")}
	n.Run(t, n.Up()...)
	n.allowPrivileges(t)
	services := n.Services(t)
	for _, name := range []string{"proxy", "dns", "network-policy"} {
		equal(t, name, services[name].State, "off")
	}
	n.Shows(t, "NotReady", "kubectl", "get", "nodes")

	installer, program := rig.Busybox(t), rig.Out("cache/ptp")
	_, err := image.Go(t.Context(), nil, "build", "-ldflags=-s -w", "-o", program, "github.com/containernetworking/plugins/plugins/main/ptp")
	if err == nil {
		installer.Programs["ptp"], err = os.ReadFile(program)
	}
	if err != nil {
		t.Fatal(err)
	}
	n.Run(t, "images", "import", rig.Archive(t, installer, "imported.test/cni:1"))
	n.kubectl(t, "create", "--validate=false", "-f", "testdata/cni.yaml")
	n.Await(t, "created", "kubectl", "run", "networked", "--image=imported.test/cni:1", "--", "sleep", "99999")
	n.awaitPods(t, "networked")
	equal(t, "the pod's address", strings.Join(n.addressesOf(t, "networked"), " "), "172.30.0.2")
	n.Shows(t, "1 packets received", "kubectl", "exec", "networked", "--", "ping", "-c", "1", "192.0.2.10")
	n.Shows(t, "nameserver 10.96.0.10", "kubectl", "exec", "networked", "--", "cat", "/etc/resolv.conf")
	n.Shows(t, "/bpf bpf rw", "kubectl", "exec", "daemonset/cni", "--", "cat", "/proc/mounts")
}
