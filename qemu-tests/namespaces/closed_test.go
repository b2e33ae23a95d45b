package namespaces

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
)

func TestLongAClosedHost(t *testing.T) {
	t.Parallel()
	p := podPair{rig.New(t, localcluster.Namespaces)}
	p.Add(t, "metrics: {token: a-token-for-the-scraper}\n")
	p.StartPair(t)
	p.RunPod(t, rig.Pod{Name: "exporter", Node: rig.Worker, HostNetwork: true, Script: "httpd -f -p 9100"})
	graphtest.Eventually(t, p.Patience, func() error {
		if ports := p.listening(t, rig.Worker, "tcp"); !slices.Contains(ports, 9100) {
			return fmt.Errorf("the worker listens only at %v", ports)
		}
		return nil
	})
	clitest.InTurn(t, []clitest.Step{
		{Name: "ScansFindOnlyTheDocumentedPorts", Run: p.scansFindOnlyTheDocumentedPorts},
		{Name: "RulesOpenMore", Run: p.rulesOpenMore},
		{Name: "AStrangerCannotTakeAllConnections", Run: p.aStrangerCannotTakeAllConnections},
		{Name: "RevokingEndsAnExec", Run: p.revokingEndsAnExec},
		{Name: "AnAggregatedAPIWorks", Run: p.anAggregatedAPIWorks},
	})
}

// ofAController are the ports that pods reach.
const ofAController = "[2381 6443 7443 7444 7445 9153 10249 10250 10256 10257 10259]"

func (p podPair) scansFindOnlyTheDocumentedPorts(t *testing.T) {
	rig.Equal(t, "the controller, from the LAN", p.scanFromLAN(t, rig.Node), "[6443 7443 7444 10256]")
	rig.Equal(t, "the worker, from the LAN", p.scanFromLAN(t, rig.Worker), "[7443 7444 10256]")
	// A pod's packets reach another node under the address of its own.
	rig.Equal(t, "the controller, from its pod", p.scanFromPod(t, "left", rig.Node), ofAController)
	rig.Equal(t, "the controller, from the worker's pod", p.scanFromPod(t, "right", rig.Node), ofAController)
	rig.Equal(t, "the worker, from the controller's pod", p.scanFromPod(t, "left", rig.Worker),
		"[7443 7444 7445 9153 10249 10250 10256]")

	// WireGuard is there only if the host's kernel has it.
	udp := slices.DeleteFunc(p.listening(t, rig.Worker, "udp"),
		func(port int) bool { return port == layout.WireGuardPort })
	rig.Equal(t, "what listens for UDP", fmt.Sprint(udp), "[53 7453]")
}

func (p podPair) rulesOpenMore(t *testing.T) {
	opened := strings.Replace(p.Run(t, "config", "get"), "metrics:\n", `firewall:
  allow:
    - {ports: 9100, from: [192.0.2.1, '2001:db8::/64']}
    - {ports: 1-9000, from: [members]}
    - {protocol: any, from: [198.51.100.0/24]}
metrics:
  from: [192.0.2.0/28]
`, 1)
	p.With(opened).Run(t, "config", "apply", "-")
	graphtest.Eventually(t, p.Patience, func() error {
		if open := p.scanFromLAN(t, rig.Worker); open != "[7443 7444 7445 9100 10256]" {
			return fmt.Errorf("the worker's open ports are %s", open)
		}
		return nil
	})
	// The range takes in cluster DNS's second port, but no rule opens etcd's ports for clients and peers.
	open := p.scanFromPod(t, "right", rig.Node)
	rig.Equal(t, "the controller, from the worker's pod", open,
		strings.Replace(ofAController, "9153", "7453 9153", 1))
}

// listening returns the ports of the node's sockets that are not bound to loopback, in order.
func (p podPair) listening(t *testing.T, node, protocol string) (ports []int) {
	t.Helper()
	type socket struct{ Protocol, Local, Remote string }
	for _, s := range clitest.Rows[socket](t, p.CLI, "--node", node, "inspect", "sockets") {
		local, err := netip.ParseAddrPort(s.Local)
		remote, _ := netip.ParseAddrPort(s.Remote) // one that listens has none
		if err == nil && strings.HasPrefix(s.Protocol, protocol) && remote.Port() == 0 && !local.Addr().IsLoopback() {
			ports = append(ports, int(local.Port()))
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// candidates are all that could answer: what listens, and what upstream's components usually listen on.
func (p podPair) candidates(t *testing.T, node string) []int {
	t.Helper()
	ports := append(p.listening(t, node, "tcp"), 22, 53, 2379, 2380, 6443, 10248, 10249, 10255, 10256, 10257, 10259)
	slices.Sort(ports)
	return slices.Compact(ports)
}

// connectAll connects to ports of a node from the LAN, all at once. A port that did not answer has nil.
// It waits long for a packet that was dropped, since a slow answer must not pass for none.
func (p podPair) connectAll(t *testing.T, node string, ports []int) []net.Conn {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	conns := make([]net.Conn, len(ports))
	var connecting sync.WaitGroup
	for i, port := range ports {
		dial := p.NodeDialer(t, node, port)
		connecting.Go(func() { conns[i], _ = dial(ctx) }) // a failure is a result
	}
	connecting.Wait()
	return conns
}

func (p podPair) scanFromLAN(t *testing.T, node string) string {
	t.Helper()
	var open []int
	ports := p.candidates(t, node)
	for i, conn := range p.connectAll(t, node, ports) {
		if conn != nil {
			conn.Close()
			open = append(open, ports[i])
		}
	}
	return fmt.Sprint(open)
}

func (p podPair) scanFromPod(t *testing.T, pod, node string) string {
	t.Helper()
	ports, address := p.candidates(t, node), p.Named(t, node).Host.Addr()
	var script strings.Builder
	for _, port := range ports {
		fmt.Fprintf(&script, "nc -w 10 %s %d -e echo >/dev/null 2>&1 && echo %[2]d &\n", address, port)
	}
	open := strings.Fields(p.Shell(t, pod, script.String()+"wait"))
	return fmt.Sprint(
		slices.DeleteFunc(ports, func(port int) bool { return !slices.Contains(open, strconv.Itoa(port)) }),
	)
}

func (p podPair) aStrangerCannotTakeAllConnections(t *testing.T) {
	held := 0
	for _, conn := range p.connectAll(t, rig.Node, slices.Repeat([]int{layout.PeerPort}, 100)) {
		if conn != nil {
			conn.Close()
			held++
		}
	}
	if held == 0 || held > 64 {
		t.Errorf("one address had %d connections at once", held)
	}
}

func (p podPair) revokingEndsAnExec(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), p.Patience)
	defer cancel()
	cmd := p.AddUser(t, "ada", "admin").
		Command(ctx, "kubectl", "exec", "right", "--", "sh", "-c", "echo in; sleep 9999")
	out := rig.Must[io.ReadCloser](t)(cmd.StdoutPipe())
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	if !bufio.NewScanner(out).Scan() {
		t.Fatalf("the exec printed nothing: %v", cmd.Wait())
	}
	p.Run(t, "users", "revoke", "ada")
	t.Log("it ended with", cmd.Wait())
	if ctx.Err() != nil {
		t.Error("the exec stayed open")
	}
}

func (p podPair) anAggregatedAPIWorks(t *testing.T) {
	address, caBundle, credential := etcdtest.Alone(t).Access()
	p.ForwardTo(t, 2379, address)
	server := rig.Archive(t, rig.Program(t, "k8s.io/sample-apiserver"), "imported.test/sample:1")
	p.Run(t, "--node", rig.Worker, "images", "import", server)
	p.Kubectl(t, "create", "secret", "generic", "etcd",
		"--from-literal=ca="+string(caBundle), "--from-literal=client="+string(credential))
	p.ApplyTestdata(t, "aggregated.yaml")

	const path = "/apis/wardle.example.com/v1alpha1/namespaces/default/flunders"
	const flunder = `{"apiVersion": "wardle.example.com/v1alpha1", "kind": "Flunder", "metadata": {"name": "first"}}`
	p.With(flunder).Await(t, `"first"`, "kubectl", "create", "--raw", path, "-f", "-")
	p.Shows(t, `"name":"first"`, "kubectl", "get", "--raw", path)
	// Its audit log says whom the front proxy named.
	p.Await(t, `"username":"keelson:user:admin"`, "kubectl", "logs", "sample")
}
