package namespaces

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// declaring is a pod on the network of the node %s. It holds none of its ports.
const declaring = `
apiVersion: v1
kind: Pod
metadata: {name: declaring-%[1]s, namespace: kube-system}
spec:
  nodeName: %[1]s
  hostNetwork: true
  terminationGracePeriodSeconds: 0
  initContainers:
    - {name: side, image: %[2]s, command: [sleep, "9999"], restartPolicy: Always, ports: [{containerPort: 9101}]}
  containers:
    - name: main
      image: %[2]s
      command: [sleep, "9999"]
      ports:
        - {containerPort: 9100}
        - {containerPort: 7946, protocol: UDP}
        - {containerPort: 9102, protocol: SCTP}
        - {containerPort: 2380}
`

func (c *guarded) podsOnTheNodesNetworkOpenTheirPorts(t *testing.T) {
	// The test holds the ports, so that a port which does not answer has been closed by the firewall.
	worker, controller := c.nodes["w"].Inside().Network(), c.nodes["a"].Inside().Network()
	for _, port := range []string{":9100", ":9101", ":9102"} {
		holdTCP(t, worker, port)
	}
	holdUDP(t, worker, ":7946")
	reach := func(open bool) map[string]bool {
		return map[string]bool{c.at("w", 9100): open, c.at("w", 9101): open, c.at("w", 9102): false}
	}
	for _, node := range []string{"w", "b"} {
		c.Apply(t, fmt.Sprintf(declaring, node, rig.BusyboxImage))
	}
	graphtest.Eventually(t, patience, func() error { return echo(t.Context(), controller, c.at("w", 7946)) })

	var checks sync.WaitGroup // Each waits out a silence.
	stranger := c.stranger.Inside().Network()
	for from, want := range map[rig.Network]map[string]bool{
		controller: reach(true),
		stranger:   reach(false),
		worker:     {c.at("b", 2380): false},
		c.nodes["w"].Inside().PodNetwork(t, "web"):  reach(true),
		c.nodes["a"].Inside().PodNetwork(t, "near"): reach(true),
	} {
		checks.Go(func() { awaitReach(t, from, want) })
	}
	if echo(t.Context(), stranger, c.at("w", 7946)) == nil {
		t.Error("a stranger reaches a pod's UDP port")
	}
	checks.Wait()

	restarting, restarted := context.WithCancel(t.Context())
	defer restarted()
	checks.Go(func() {
		for restarting.Err() == nil {
			if err := echo(t.Context(), controller, c.at("w", 7946)); err != nil {
				t.Errorf("while the kubernetes process restarts: %v", err)
			}
			time.Sleep(10 * time.Millisecond)
		}
	})
	c.restartKubernetes(t, "w")
	restarted()
	checks.Wait()

	c.Kubectl(t, "delete", "pod", "-n", "kube-system", "declaring-w", "declaring-b")
	awaitReach(t, controller, reach(false))
}

// restartKubernetes returns once a new kubernetes process runs the kubelet and the proxy.
func (c *guarded) restartKubernetes(t *testing.T, node string) {
	services := func() []clitest.Service { return clitest.Rows[clitest.Service](t, c.CLI, "--node", node, "services") }
	before := services()
	pid := before[slices.IndexFunc(before, func(s clitest.Service) bool { return s.Name == "kubernetes" })].PID
	c.Run(t, "--node", node, "services", "restart", "kubernetes")
	graphtest.Eventually(t, patience, func() error {
		for _, s := range services() {
			if s.PID == pid || (s.Name == "kubelet" || s.Name == "proxy") && s.State != "running" {
				return fmt.Errorf("%s has not started again", s.Name)
			}
		}
		return nil
	})
}

func holdTCP(t *testing.T, in rig.Network, address string) {
	if err := in.Do(func() error {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address)
		if err == nil {
			t.Cleanup(func() { listener.Close() })
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
}

// holdUDP answers [echo].
func holdUDP(t *testing.T, in rig.Network, address string) {
	var conn net.PacketConn
	if err := in.Do(func() (err error) {
		conn, err = new(net.ListenConfig).ListenPacket(t.Context(), "udp", address)
		return err
	}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	go func() {
		for {
			_, from, err := conn.ReadFrom(make([]byte, 1))
			if errors.Is(err, net.ErrClosed) {
				return
			}
			_, _ = conn.WriteTo([]byte{1}, from) // the caller notices
		}
	}()
}

// echo sends a single datagram from a new port. Unlike TCP, it does not try again if that is dropped.
func echo(ctx context.Context, from rig.Network, address string) error {
	conn, err := from.Dial(ctx, "udp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(rig.SilenceMeansDropped)); err != nil {
		return err
	}
	if _, err := conn.Write([]byte{1}); err != nil {
		return err
	}
	_, err = conn.Read(make([]byte, 1))
	return err
}

// checkTunnels sends what CNI plugins say to each other, from one member to another.
func checkTunnels(t *testing.T, from, to rig.Network, address netip.Addr) {
	at := func(port uint16) string { return netip.AddrPortFrom(address, port).String() }
	for name, port := range map[string]uint16{"VXLAN": 8472, "Geneve": 6081, "WireGuard": 51820} {
		holdUDP(t, to, at(port))
		if err := echo(t.Context(), from, at(port)); err != nil {
			t.Errorf("%s does not pass: %v", name, err)
		}
	}
	for name, port := range map[string]uint16{"BGP": 179, "Typha": 5473} {
		holdTCP(t, to, at(port))
		if !from.Reaches(t.Context(), at(port)) {
			t.Errorf("%s does not pass", name)
		}
	}

	const ipip = "ip4:4"
	var receiver net.PacketConn
	if err := to.Do(func() (err error) {
		receiver, err = new(net.ListenConfig).ListenPacket(t.Context(), ipip, address.String())
		return err
	}); err != nil {
		t.Fatal(err)
	}
	defer receiver.Close()
	sender := must[net.Conn](t)(from.Dial(t.Context(), ipip, address.String()))
	defer sender.Close()
	must[int](t)(sender.Write([]byte{1}))
	defer time.AfterFunc(rig.SilenceMeansDropped, func() { receiver.Close() }).Stop()
	if _, _, err := receiver.ReadFrom(make([]byte, 100)); err != nil {
		t.Errorf("IPIP does not pass: %v", err)
	}
}
