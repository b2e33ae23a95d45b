package peerapi

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

const workersMode = "be-workers"

func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == workersMode {
		beWorkers(os.Args[2], must(token.Parse(os.Args[3])))
		return
	}
	m.Run()
}

// beWorkers is a process of its own, so that its cost is not counted. Each line of
// its input is a number of workers to have. They join and follow, and forget what they are told.
func beWorkers(controller string, t token.Token) {
	ctx, have := context.Background(), 0
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		for want := must(strconv.Atoi(input.Text())); have < want; have++ {
			beWorker(ctx, controller, t, have)
		}
	}
}

func beWorker(ctx context.Context, controller string, t token.Token, number int) {
	name := fmt.Sprint("worker-", number)
	key := must(pki.SelfSigned(identity.Request(name)))
	joined := must(requestJoin(ctx, controller, t, key, request{Call: callJoin, Name: name, Token: t.ID}))
	self := &membership.Member{Name: name, Key: key.Certificate.RawSubjectPublicKeyInfo}
	cache := membership.NewCache(name, key, membership.List{Members: map[string]*membership.Member{name: self}})
	cache.SetEndpoint(membership.Endpoint{Address: netip.AddrFrom4([4]byte{127, 1, byte(number >> 8), byte(number)})})
	c := must(dial(ctx, netip.Addr{}, controller, key.TLS(), 1))
	records := cache.View().Whole().Records
	must(c.call(request{Call: callFollow, Name: name, Revision: joined.Update.Revision, Records: records}))
	go func() { _, _ = io.Copy(io.Discard, c.in) }() // It ends when the controller stops.
}

func cpu() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for a wrong argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func memory() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc+stats.StackInuse) / 1024
}

// BenchmarkWorkers measures one controller's membership and etcd, with more and more workers.
func BenchmarkWorkers(b *testing.B) {
	const idleFor, changes = 10 * time.Second, 50
	c := startController(b)
	go func() { _ = c.Backend().Store.Follow(b.Context()) }() // it ends with the benchmark
	workers := exec.CommandContext(b.Context(), os.Args[0], workersMode, c.address.String(), c.token(b, 1000).Text())
	workers.Stderr = os.Stderr
	orders := must(workers.StdinPipe())
	if err := workers.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = workers.Wait() }) // it has been killed
	raftIndex := func() uint64 { return must(c.etcd.Status(b.Context(), c.etcd.Endpoints()[0])).RaftIndex }
	table := "\n| Workers | Memory each, KiB | CPU for a change, µs each | " +
		"Idle CPU in all, % of a core | Idle writes to etcd |\n|---|---|---|---|---|\n"
	empty := memory()
	for _, count := range []int{0, 100, 250, 500, 1000} {
		fmt.Fprintln(orders, count)
		graphtest.Eventually(b, 10*time.Minute, func() error {
			if n := len(c.MemberCache.View().Connected); n != count {
				return fmt.Errorf("%d of %d follow", n, count)
			}
			return nil
		})
		before := cpu()
		for i := range changes {
			roles := []string{"controller", "worker"}[:1+i%2]
			if err := c.Backend().Store.SetRoles(b.Context(), "controller", roles); err != nil {
				b.Fatal(err)
			}
			time.Sleep(50 * time.Millisecond) // so that each is sent by itself
		}
		change, held, index := (cpu()-before)/changes, memory()-empty, raftIndex()
		before = cpu()
		time.Sleep(idleFor)
		idle, writes := 100*(cpu()-before).Seconds()/idleFor.Seconds(), raftIndex()-index
		if n := len(c.MemberCache.View().Connected); writes != 0 || n != count {
			b.Errorf("idle with %d workers, etcd was written %d times, and %d still follow", count, writes, n)
		}
		if count == 0 {
			table += fmt.Sprintf("| 0 | | | %.1f | %d |\n", idle, writes)
			continue
		}
		table += fmt.Sprintf(
			"| %d | %.0f | %d | %.1f | %d |\n",
			count,
			held/float64(count),
			change.Microseconds()/int64(count),
			idle,
			writes,
		)
	}
	fmt.Println(table)
}
