package namespaces

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mdlayher/arp"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/localcluster/lan"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

const (
	// requestTimeout is for a single call that is repeated until it succeeds.
	requestTimeout = 5 * time.Second
	// longestGap is many times what a failover takes. Writes stop for longer if nothing fails over, and a client
	// has to wait until a connection or an ARP entry expires, or until Kubernetes gives the node up.
	longestGap = 30 * time.Second
	// kubernetesService is that Service's address in the default range.
	kubernetesService = "10.96.0.1:443"
)

// ways are those to the apiserver.
var ways = []string{"a worker's proxy", "the virtual IP", "the kubernetes Service"}

// A pace is a writer's pause between two writes, and the time after which it gives one up.
type pace struct{ pause, timeout time.Duration }

// gently suits a host that runs other tests too.
var gently = pace{pause: 200 * time.Millisecond, timeout: 2 * time.Second}

// dialer connects to the apiserver's port at an address of the rack's network.
func (c *cluster) dialer(address string) func(context.Context) (net.Conn, error) {
	return func(ctx context.Context) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		return c.Network.Dial(ctx, netip.AddrPortFrom(netip.MustParseAddr(address), layout.APIServerPort))
	}
}

// awaitEndpoints waits until a controller lists exactly these addresses, in order, for the Service "kubernetes".
func (c *cluster) awaitEndpoints(t testing.TB, controller, want string) {
	t.Helper()
	graphtest.Eventually(t, patience, func() error {
		out, err := c.Try(t.Context(), "--node", controller, "kubectl", "get", "endpointslice", "kubernetes",
			"-o", "jsonpath={.endpoints[*].addresses[*]}")
		if listed := slices.Sorted(strings.FieldsSeq(out)); err == nil && strings.Join(listed, " ") != want {
			return fmt.Errorf("the Service's endpoints are %s, and should be %s", listed, want)
		}
		return err
	})
}

// writers returns one for each of ways.
func (c *cluster) writers(t testing.TB, p pace) (all []*ledger.Ledger) {
	credential, worker := c.Credential(t), c.nodes["w"]
	service := func(ctx context.Context) (net.Conn, error) { return worker.Inside().Dial(ctx, kubernetesService) }
	for _, dial := range []func(context.Context) (net.Conn, error){worker.dialAlias, c.dialer(virtualIP), service} {
		all = append(all, ledger.Start(t, p.pause, ledger.NewClient(credential, p.timeout, dial).Create))
	}
	return all
}

func awaitWrites(t testing.TB, writers []*ledger.Ledger) {
	t.Helper()
	for _, w := range writers {
		w.Await(t, patience)
	}
}

// closeAndCheck waits until each writer gets through, and returns the longest gap of each. No write may be missing.
func (c *cluster) closeAndCheck(t testing.TB, writers []*ledger.Ledger) (gaps []time.Duration) {
	t.Helper()
	awaitWrites(t, writers)
	for _, w := range writers {
		gaps = append(gaps, w.Close())
	}
	c.expectWritten(t, writers)
	return gaps
}

func (c *cluster) expectWritten(t testing.TB, writers []*ledger.Ledger) {
	t.Helper()
	listed := c.Run(t, "kubectl", "get", "--raw", ledger.Objects)
	for _, w := range writers {
		w.Check(t, listed)
	}
}

func expectShortGaps(t *testing.T, gaps []time.Duration) {
	t.Helper()
	for way, gap := range gaps {
		t.Logf("the longest gap in writes through %s was %s", ways[way], gap)
		if gap > longestGap {
			t.Errorf("no write got through %s for %s", ways[way], gap)
		}
	}
}

// loseLeader returns, for each of ways, the gap in writes that a partition or a power cut of etcd's leader causes.
// No write may be missing once it is back.
func (c *cluster) loseLeader(t testing.TB, p pace, partition bool) (gaps []time.Duration) {
	c.AwaitAllReady(t, 4)
	name := c.AwaitLeader(t)
	leader, writers := c.nodes[name], c.writers(t, p)
	others := slices.DeleteFunc([]string{"a", "b", "c"}, func(other string) bool { return other == name })
	awaitWrites(t, writers)

	// The links go first in either case, since a dead machine does not close its connections, as a killed process does.
	c.partition(t, leader)
	if !partition {
		leader.Off(t)
	}
	c.awaitEndpoints(t, others[0], fmt.Sprint(c.nodes[others[0]].Host.Addr(), " ", c.nodes[others[1]].Host.Addr()))
	awaitWrites(t, writers)
	for _, w := range writers {
		gaps = append(gaps, w.Close())
	}

	c.partition(t)
	if !partition {
		leader.On(t)
	}
	c.AwaitAllReady(t, 4)
	c.expectWritten(t, writers)
	return gaps
}

// rebootLeader returns the gaps from before a reboot of etcd's leader until it is ready again.
func (c *cluster) rebootLeader(t testing.TB) []time.Duration {
	c.AwaitAllReady(t, 4)
	name, writers := c.AwaitLeader(t), c.writers(t, gently)
	awaitWrites(t, writers)
	c.Run(t, "--node", name, "reboot")
	return c.closeAndCheck(t, writers)
}

// theVirtualIPIsWonBack claims it for a NIC that then does not answer,
// as a controller does that took itself for the active one.
func (c *cluster) theVirtualIPIsWonBack(t *testing.T) {
	address, nic := netip.MustParseAddr(virtualIP), lan.Host(99).MAC()
	packet, err := arp.NewPacket(arp.OperationReply, nic, address, nic, address)
	if err != nil {
		t.Fatal(err)
	}
	body, err := packet.MarshalBinary()
	if err != nil {
		t.Fatal(err)
	}
	claim := slices.Concat(bytes.Repeat([]byte{0xff}, 6), nic, []byte{0x08, 0x06}, body)
	credential := c.Credential(t)
	ask := func(timeout time.Duration) error {
		client := ledger.NewClient(credential, timeout, c.dialer(virtualIP))
		defer client.CloseIdleConnections()
		_, err := client.Call(t.Context(), http.MethodGet, "/version", "")
		return err
	}
	graphtest.Eventually(t, patience, func() error {
		if err := c.Network.Send(claim); err != nil {
			return err
		}
		if ask(500*time.Millisecond) == nil { // its holder announces it again within 2 seconds
			return errors.New("the LAN has not heeded the claim")
		}
		return nil
	})
	graphtest.Eventually(t, longestGap, func() error { return ask(requestTimeout) })
}

// BenchmarkFailover prints the longest time between two acknowledged writes.
func BenchmarkFailover(b *testing.B) {
	if !rig.Apart(b) {
		return
	}
	eagerly := pace{pause: 50 * time.Millisecond, timeout: 500 * time.Millisecond}
	c, table := grown(b), "\n| Gap in writes, s: median (range) of 5 | Power cut | Partition |\n|---|---|---|\n"
	var gaps [3][2][]time.Duration
	for range 5 {
		for fault, partition := range []bool{false, true} {
			for way, gap := range c.loseLeader(b, eagerly, partition) {
				gaps[way][fault] = append(gaps[way][fault], gap)
			}
		}
	}
	for way, byFault := range gaps {
		table += "| Through " + ways[way] + " |"
		for _, runs := range byFault {
			slices.Sort(runs)
			table += fmt.Sprintf(" %.1f (%.1f–%.1f) |",
				runs[len(runs)/2].Seconds(), runs[0].Seconds(), runs[len(runs)-1].Seconds())
		}
		table += "\n"
	}
	fmt.Println(table)
}
