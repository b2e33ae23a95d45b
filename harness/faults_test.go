package harness_test

import (
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/qemu-tests/faults"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
)

// suite has no jump of the clock, which is the host's. A cut loses no write that has left a process.
func (c *cluster) suite(t *testing.T, name string, count int, seed uint64) faults.Suite {
	controllers, credential := []string{"a", "b", "c"}, c.Credential(t)
	s := faults.Suite{Name: name, Count: count, Seed: seed, Pause: 100 * time.Millisecond, Patience: patience, AwaitHealthy: func(t *testing.T) { c.AwaitAllReady(t, 4) }}
	for _, name := range controllers {
		s.Clients = append(s.Clients, ledger.NewClient(credential, 2*time.Second, c.dialer(c.nodes[name].Host().Addr().String())))
	}
	// Each hits one controller, or now and then two or all, for up to some elections' time.
	add := func(kind string, begin, end func(victims []node, r *rand.Rand)) {
		s.Faults = append(s.Faults, faults.Fault{Name: kind, Inflict: func(_ *testing.T, r *rand.Rand) string {
			var names []string
			var victims []node
			for _, i := range r.Perm(3)[:[]int{1, 1, 1, 1, 1, 1, 2, 3}[r.IntN(8)]] {
				names, victims = append(names, controllers[i]), append(victims, c.nodes[controllers[i]])
			}
			length := faults.Between(r, 0, 5*time.Second)
			time.Sleep(faults.Between(r, 0, 500*time.Millisecond))
			begin(victims, r)
			time.Sleep(length)
			end(victims, r)
			return fmt.Sprint(names, " for ", length)
		}})
	}
	each := func(do func(node, *rand.Rand)) func([]node, *rand.Rand) {
		return func(victims []node, r *rand.Rand) {
			for _, n := range victims {
				do(n, r)
			}
		}
	}
	add("power", each(func(n node, _ *rand.Rand) { n.Cut() }), each(func(n node, _ *rand.Rand) { n.Start() }))
	add("partition", func(victims []node, _ *rand.Rand) {
		c.network.Partition(victims[0].Host(), victims[len(victims)-1].Host())
	}, func([]node, *rand.Rand) { c.network.Partition() })
	add("a killed process", each(func(n node, r *rand.Rand) { n.Kill([]string{"consensus", "kubernetes"}[r.IntN(2)]) }), func([]node, *rand.Rand) {})
	add("a frozen machine", each(func(n node, _ *rand.Rand) { n.SignalAll(syscall.SIGSTOP) }), each(func(n node, _ *rand.Rand) { n.SignalAll(syscall.SIGCONT) }))
	return s
}

func TestLongThreeHundredFaults(t *testing.T) {
	c := grown(t)
	c.suite(t, "host", 300, 0).Hold(t)
	c.expectVoters(t, "a b c")
	for name := range c.nodes {
		if kept := c.keptOn(t, name); len(kept) > 0 {
			t.Errorf("%s has given up its data: %v", name, kept)
		}
	}
}
