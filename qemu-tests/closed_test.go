//go:build qemu

package qemutests

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/consensus/etcdtest"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

func TestAClosedHost(t *testing.T) {
	n := &node{Cluster: rig.New(t, localcluster.QEMU)}
	const metrics = "metrics: {token: a-token-for-the-scraper}\n"
	n.Add(t, metrics)
	n.withPair(t)
	n.kubectl(t, "run", "exporter", "--image="+busybox, `--overrides={"spec": {"hostNetwork": true, "nodeName": "worker-1"}}`, "--", "httpd", "-f", "-p", "9100")
	n.Await(t, ":9100", "--node", worker, "inspect", "sockets")
	clitest.InTurn(t, []clitest.Step{
		{Name: "ScansFindOnlyTheDocumentedPorts", Run: func(t *testing.T) {
			// A pod's packets reach another node under the address of its own.
			equal(t, "the controller, from the LAN", n.scanFromLAN(t, rig.Node), "6443 7443 7444")
			equal(t, "the worker, from the LAN", n.scanFromLAN(t, worker), "7443 7444")
			equal(t, "the controller, from its pod", n.scanFromPod(t, "left", rig.Node), "6443 7443 7444 7445 10250")
			equal(t, "the controller, from the worker's pod", n.scanFromPod(t, "right", rig.Node), "6443 7443 7444 7445 10250")
			equal(t, "the worker, from the controller's pod", n.scanFromPod(t, "left", worker), "7443 7444 7445 10250")
			equal(t, "what listens for UDP", strings.Join(n.listening(t, worker, "udp"), " "), "53 51821")
		}},
		{Name: "RulesOpenMore", Run: func(t *testing.T) {
			n.With("apiVersion: keelson/v1\nkind: Cluster\n"+strings.Replace(metrics, "}", ", from: [192.0.2.0/28]}", 1)+
				"firewall: {allow: [{ports: 9100, from: [192.0.2.1, '2001:db8::/64']}, {ports: 1-9000, from: [members]}, {protocol: any, from: [198.51.100.0/24]}]}").Run(t, "config", "apply", "-")
			graphtest.Eventually(t, n.Patience, func() error {
				if open := n.scanFromLAN(t, worker); open != "7443 7444 7445 9100" {
					return errors.New(open)
				}
				return nil
			})
			equal(t, "the controller, from the worker's pod", n.scanFromPod(t, "right", rig.Node), "6443 7443 7444 7445 10250")
		}},
		{Name: "AStrangerCannotTakeAllConnections", Run: n.aStrangerCannotTakeAllConnections},
		{Name: "RevokingEndsAnExec", Run: n.revokingEndsAnExec},
		{Name: "AnAggregatedAPIWorks", Run: n.anAggregatedAPIWorks},
	})
}

// listening returns the ports of the node's sockets that are not bound to loopback.
func (n *node) listening(t *testing.T, name, protocol string) (ports []string) {
	var numbers []int
	for _, s := range clitest.Rows[struct{ Protocol, State, Local, Remote string }](t, n.CLI, "--node", name, "inspect", "sockets") {
		local, err := netip.ParseAddrPort(s.Local)
		if remote, _ := netip.ParseAddrPort(s.Remote); err == nil && strings.HasPrefix(s.Protocol, protocol) && remote.Port() == 0 && !local.Addr().IsLoopback() {
			numbers = append(numbers, int(local.Port()))
		}
	}
	for _, port := range slices.Compact(slices.Sorted(slices.Values(numbers))) {
		ports = append(ports, strconv.Itoa(port))
	}
	return ports
}

// candidates are all that could answer: what listens, and what upstream's components usually listen on.
func (n *node) candidates(t *testing.T, name string) []string {
	ports := append(n.listening(t, name, "tcp"), strings.Fields("22 53 2379 2380 6443 10248 10249 10255 10256 10257 10259")...)
	slices.SortFunc(ports, func(a, b string) int { return strings.Compare(fmt.Sprintf("%5s", a), fmt.Sprintf("%5s", b)) })
	return slices.Compact(ports)
}

// connects waits long for a packet that was dropped, since a slow answer must not pass for none.
func (n *node) connects(t *testing.T, name, port string) net.Conn {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	conn, _ := n.Dialer(t, net.JoinHostPort(n.Named(t, name).Host.Addr().String(), port))(ctx)
	return conn
}

func (n *node) scanFromLAN(t *testing.T, name string) string {
	ports := n.candidates(t, name)
	var scanning sync.WaitGroup
	for i, port := range ports {
		scanning.Go(func() {
			if conn := n.connects(t, name, port); conn != nil {
				conn.Close()
			} else {
				ports[i] = ""
			}
		})
	}
	scanning.Wait()
	return strings.Join(strings.Fields(strings.Join(ports, " ")), " ")
}

func (n *node) scanFromPod(t *testing.T, pod, name string) string {
	ports := n.candidates(t, name)
	open := strings.Fields(n.shell(t, pod, fmt.Sprintf("for p in %s; do nc -w 10 %s $p -e echo >/dev/null 2>&1 && echo $p & done; wait", strings.Join(ports, " "), n.Named(t, name).Host.Addr())))
	return strings.Join(slices.DeleteFunc(ports, func(port string) bool { return !slices.Contains(open, port) }), " ")
}

func (n *node) aStrangerCannotTakeAllConnections(t *testing.T) {
	held := make([]net.Conn, 100)
	var connecting sync.WaitGroup
	for i := range held {
		connecting.Go(func() { held[i] = n.connects(t, rig.Node, "7444") })
	}
	connecting.Wait()
	held = slices.DeleteFunc(held, func(conn net.Conn) bool { return conn == nil })
	for _, conn := range held {
		conn.Close()
	}
	if len(held) == 0 || len(held) > 64 {
		t.Errorf("one address had %d connections at once", len(held))
	}
}

func (n *node) revokingEndsAnExec(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), n.Patience)
	defer cancel()
	cmd := n.AddUser(t, "ada", "admin").Command(ctx, "kubectl", "exec", "right", "--", "sh", "-c", "echo in; sleep 9999")
	out, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil || !bufio.NewScanner(out).Scan() {
		t.Fatalf("the exec printed nothing: %v", err)
	}
	began := time.Now()
	n.Run(t, "users", "revoke", "ada")
	if t.Log("it ended with", cmd.Wait(), "after", time.Since(began)); ctx.Err() != nil {
		t.Error("the exec stayed open")
	}
}

func (n *node) anAggregatedAPIWorks(t *testing.T) {
	address, authorities, credential := etcdtest.Alone(t).Access()
	n.leadTo(t, 2379, address)
	n.Run(t, "--node", worker, "images", "import", rig.Archive(t, rig.Program(t, "k8s.io/sample-apiserver"), "imported.test/sample:1"))
	n.kubectl(t, "create", "secret", "generic", "etcd", "--from-literal=ca="+string(authorities), "--from-literal=client="+string(credential))
	n.kubectl(t, "create", "--validate=false", "-f", "testdata/aggregated.yaml")
	const path = "/apis/wardle.example.com/v1alpha1/namespaces/default/flunders"
	n.With(`{"apiVersion": "wardle.example.com/v1alpha1", "kind": "Flunder", "metadata": {"name": "first"}}`).Await(t, `"first"`, "kubectl", "create", "--raw", path, "-f", "-")
	n.Shows(t, `"name":"first"`, "kubectl", "get", "--raw", path)
	n.Await(t, `"username":"keelson:user:admin"`, "kubectl", "logs", "sample") // its audit log, and so whom the front proxy named
}
