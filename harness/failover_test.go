package harness_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/mdlayher/arp"

	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/localcluster/lan"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

const (
	requestTimeout = 500 * time.Millisecond
	endpoints      = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"
)

var ways = []string{"a worker's proxy", "the virtual IP", "the kubernetes Service"}

func (c *cluster) dialer(address string) func(context.Context) (net.Conn, error) {
	return func(ctx context.Context) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		return c.network.DialAddress(ctx, netip.AddrPortFrom(netip.MustParseAddr(address), layout.APIServerPort))
	}
}

// writers returns one for each of ways. There is no service proxy here, so the
// third does what one would: it uses the Service's endpoints, and counts only once none is dead.
func (c *cluster) writers(t testing.TB) []*ledger.Ledger {
	credential := c.Credential(t)
	worker := ledger.NewClient(credential, requestTimeout, c.nodes["w"].DialAlias)
	direct := map[string]*ledger.Client{}
	throughService := func(ctx context.Context, name string) error {
		text, err := worker.Call(ctx, http.MethodGet, endpoints, "")
		var slice struct {
			Endpoints []struct{ Addresses []string }
		}
		if err != nil {
			return err
		}
		if err := json.Unmarshal(text, &slice); err != nil {
			return err
		}
		for _, i := range rand.Perm(len(slice.Endpoints)) {
			address := slice.Endpoints[i].Addresses[0]
			if direct[address] == nil {
				direct[address] = ledger.NewClient(credential, requestTimeout, c.dialer(address))
			}
			if err := direct[address].Create(ctx, name); err != nil {
				return err
			}
			name += "x"
		}
		return nil
	}
	var all []*ledger.Ledger
	for _, create := range []func(context.Context, string) error{worker.Create, ledger.NewClient(credential, requestTimeout, c.dialer(virtualIP)).Create, throughService} {
		all = append(all, ledger.Start(t, 50*time.Millisecond, create))
	}
	return all
}

func awaitWrites(t testing.TB, writers []*ledger.Ledger) {
	t.Helper()
	for _, w := range writers {
		w.Await(t, patience)
	}
}

// outage returns, for each of ways, the gap in writes that lose causes. No write may be missing after restore.
func (c *cluster) outage(t testing.TB, lose, restore func()) (gaps []time.Duration) {
	writers := c.writers(t)
	awaitWrites(t, writers)
	lose()
	awaitWrites(t, writers)
	awaitWrites(t, writers)
	for _, w := range writers {
		gaps = append(gaps, w.Close())
	}
	restore()
	c.AwaitAllReady(t, 4)
	listed := c.Run(t, "kubectl", "get", "configmaps", "-o", "json")
	for _, w := range writers {
		w.Check(t, listed)
	}
	return gaps
}

func (c *cluster) loseLeader(t testing.TB, partition bool) []time.Duration {
	c.AwaitAllReady(t, 4)
	leader := c.nodes[c.AwaitLeader(t)]
	return c.outage(t, func() {
		// The links go first in either case, since a dead machine does not close its connections, as a killed process does.
		if c.network.Partition(leader.Host()); !partition {
			leader.Cut()
		}
	}, func() {
		if c.network.Partition(); !partition {
			leader.Start()
		}
	})
}

func (c *cluster) rebootLeader(t testing.TB) []time.Duration {
	c.AwaitAllReady(t, 4)
	name := c.AwaitLeader(t)
	return c.outage(t, func() {
		c.Run(t, "--node", name, "reboot", "--no-wait")
		c.nodes[name].AwaitOff()
	}, c.nodes[name].Start)
}

// theVirtualIPIsWonBack claims it for a card that then does not answer, as a controller does that took itself for the lead.
func (c *cluster) theVirtualIPIsWonBack(t *testing.T) {
	address, card := netip.MustParseAddr(virtualIP), lan.Host(99).MAC()
	packet, err := arp.NewPacket(arp.OperationReply, card, address, card, address)
	if err != nil {
		t.Fatal(err)
	}
	body, err := packet.MarshalBinary()
	if err != nil {
		t.Fatal(err)
	}
	claim := slices.Concat(bytes.Repeat([]byte{0xff}, 6), card, []byte{0x08, 0x06}, body)
	ask := func() error {
		client := ledger.NewClient(c.Credential(t), requestTimeout, c.dialer(virtualIP))
		defer client.CloseIdleConnections()
		_, err := client.Call(t.Context(), http.MethodGet, "/version", "")
		return err
	}
	graphtest.Eventually(t, patience, func() error {
		if c.network.Send(claim); ask() == nil {
			return errors.New("the LAN has not heeded the claim")
		}
		return nil
	})
	graphtest.Eventually(t, patience, ask)
}

// BenchmarkFailover prints the longest time between two acknowledged writes.
func BenchmarkFailover(b *testing.B) {
	c, table := grown(b), "\n| Gap in writes, s: median (range) of 5 | Power cut | Partition |\n|---|---|---|\n"
	var gaps [3][2][]time.Duration
	for range 5 {
		for fault, partition := range []bool{false, true} {
			for way, gap := range c.loseLeader(b, partition) {
				gaps[way][fault] = append(gaps[way][fault], gap)
			}
		}
	}
	for way, byFault := range gaps {
		table += "| Through " + ways[way] + " |"
		for _, runs := range byFault {
			slices.Sort(runs)
			table += fmt.Sprintf(" %.1f (%.1f–%.1f) |", runs[len(runs)/2].Seconds(), runs[0].Seconds(), runs[len(runs)-1].Seconds())
		}
		table += "\n"
	}
	fmt.Println(table)
}
