package namespaces

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/driver"
	"github.com/keelson-os/keelson/qemu-tests/faults"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

func TestLongAThousandFaults(t *testing.T) {
	image := faults.ScribeImage(t)
	faults.Spread(t, "thousand", 1000, func(t *testing.T) faults.Suite { return newFaultBed(t, image).suite })
}

func TestEachKindOfFault(t *testing.T) {
	t.Parallel()
	bed := newFaultBed(t, faults.ScribeImage(t))
	s := bed.suite
	s.Name, s.Count, s.Seed = "each-kind", len(s.Faults), 10 // with which every node is struck
	s.Hold(t)

	t.Run("ALostRecordIsFound", func(t *testing.T) {
		s.Name, s.Count, s.Faults = "lost-record", 1, []faults.Fault{{Name: "a lost record", Inflict: bed.cutARecord}}
		if err := s.Run(t); !errors.Is(err, faults.ErrRecordLost) {
			t.Errorf("got %v, want %v", err, faults.ErrRecordLost)
		}
	})
}

// A faultBed is three controllers and a worker, each with a scribe. Its faults have no jump of the clock, which
// is the host's, and a power cut loses no write that has left a process.
type faultBed struct {
	rig.Cluster
	local *localcluster.Cluster
	nodes []faultTarget
	suite faults.Suite
}

func newFaultBed(t *testing.T, scribeImage string) *faultBed {
	const callTimeout = 2 * time.Second
	b := &faultBed{Cluster: rig.New(t, localcluster.Namespaces)}
	b.Run(t, b.Up("--controllers", "3", "--workers", "1")...)
	b.local, b.nodes = b.Local(t), faultTargets(t, b.Cluster)
	b.suite = faults.Suite{
		Faults: []faults.Fault{
			b.fault("power", b.cutPower),
			b.fault("partition", b.partition),
			b.fault("a killed process", b.killProcesses),
			b.fault("a frozen machine", b.freeze),
		},
		Scribes:      faults.StartScribes(t, b.Cluster, scribeImage, callTimeout),
		Pause:        250 * time.Millisecond,
		AwaitHealthy: b.awaitHealthy,
		Patience:     b.Patience,
	}
	credential := b.Credential(t)
	for _, n := range b.nodes {
		if n.controller {
			dial := b.NodeDialer(t, n.Name, layout.APIServerPort)
			b.suite.Clients = append(b.suite.Clients, ledger.NewClient(credential, callTimeout, dial))
		}
	}
	b.awaitHealthy(t)
	return b
}

// awaitHealthy also checks that no controller has had to join again, which would hide the loss of its data.
func (b *faultBed) awaitHealthy(t *testing.T) {
	for _, n := range b.nodes {
		n.awaitReady(t, b.Patience)
	}
	for _, n := range b.nodes {
		if n.controller {
			graphtest.Eventually(t, b.Patience, func() error { return n.checkVoters(t.Context(), b.nodes) })
			n.expectNoKeptBackup(t, b.Patience)
		}
	}
}

// fault has a kind strike one node, or one time in four several, after the clients have begun.
func (b *faultBed) fault(name string, strike func(*testing.T, []faultTarget, *rand.Rand) string) faults.Fault {
	return faults.Fault{Name: name, Inflict: func(t *testing.T, r *rand.Rand) string {
		count := 1
		if r.IntN(4) == 0 {
			count = []int{2, 2, 3, 4}[r.IntN(4)]
		}
		var victims []faultTarget
		for _, i := range r.Perm(len(b.nodes))[:count] {
			victims = append(victims, b.nodes[i])
		}
		time.Sleep(faults.Between(r, 100*time.Millisecond, 600*time.Millisecond))
		return strike(t, victims, r)
	}}
}

// letFaultLast takes up to some of etcd's elections, and now and then longer than the controller-manager's lease.
func letFaultLast(victims []faultTarget, r *rand.Rand) string {
	length := faults.Between(r, 0, 5*time.Second)
	if r.IntN(16) == 0 {
		length += 15 * time.Second
	}
	time.Sleep(length)
	return fmt.Sprint(victims, " for ", length)
}

func (*faultBed) cutPower(t *testing.T, victims []faultTarget, r *rand.Rand) string {
	for _, n := range victims {
		if err := n.Cut(); err != nil {
			t.Fatal(err)
		}
	}
	what := letFaultLast(victims, r)
	for _, n := range victims {
		if err := n.Start(t.Context(), driver.Options{Say: func(text string) { t.Log(text) }}); err != nil {
			t.Fatal(err)
		}
	}
	return what
}

func (b *faultBed) partition(t *testing.T, victims []faultTarget, r *rand.Rand) string {
	if len(victims) == len(b.nodes) { // which would leave nobody on the other side
		victims = victims[:len(victims)/2]
	}
	var side []*localcluster.Machine
	for _, n := range victims {
		side = append(side, n.Machine)
	}
	if err := b.local.Partition(side...); err != nil {
		t.Fatal(err)
	}
	what := letFaultLast(victims, r)
	if err := b.local.Partition(); err != nil {
		t.Fatal(err)
	}
	return what
}

func (*faultBed) freeze(t *testing.T, victims []faultTarget, r *rand.Rand) string {
	var pids []int
	for _, n := range victims {
		own := n.Processes()
		if len(own) == 0 {
			t.Fatalf("%s has no process", n)
		}
		pids = append(pids, own...)
	}
	signal := func(s syscall.Signal) {
		for _, pid := range pids {
			_ = syscall.Kill(pid, s) // it may have ended
		}
	}
	signal(syscall.SIGSTOP)
	defer signal(syscall.SIGCONT)
	return letFaultLast(victims, r)
}

// killProcesses returns once each node has noticed, since until then it still says that it is ready.
func (b *faultBed) killProcesses(t *testing.T, victims []faultTarget, r *rand.Rand) string {
	type kill struct {
		node             faultTarget
		process, service string
		restarts         int32
	}
	var kills []kill
	for _, n := range victims {
		choices := []kill{{process: "kubernetes", service: "kubernetes"}, {process: "runtime", service: "containerd"}}
		if n.controller {
			choices = append(choices, kill{process: "consensus", service: "consensus"})
		}
		k := choices[r.IntN(len(choices))]
		k.node = n
		graphtest.Eventually(t, b.Patience, func() (err error) {
			k.restarts, err = n.restarts(t.Context(), k.service)
			return err
		})
		kills = append(kills, k)
	}
	var what []string
	for _, k := range kills {
		k.node.Signal(t, k.process, syscall.SIGKILL)
		what = append(what, k.process+" of "+k.node.Name)
	}
	for _, k := range kills {
		graphtest.Eventually(t, b.Patience, func() error {
			restarts, err := k.node.restarts(t.Context(), k.service)
			if err == nil && restarts == k.restarts {
				return fmt.Errorf("%s has not restarted %s", k.node.Name, k.service)
			}
			return err
		})
	}
	return strings.Join(what, ", ")
}

// cutARecord takes the last record off the worker's volume, as a disk that lies about its syncs would.
func (b *faultBed) cutARecord(t *testing.T, _ *rand.Rand) string {
	volume := b.Kubectl(t, "get", "pvc", "scribe-"+rig.Worker, "-o", "jsonpath={.spec.volumeName}")
	path := b.Inside(t, rig.Worker).Stored(layout.Volumes, volume, "records")
	records := rig.Must[[]byte](t)(os.ReadFile(path))
	last := bytes.LastIndexByte(bytes.TrimSpace(records), '\n') + 1
	if err := os.Truncate(path, int64(last)); err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("%s lost %q", volume, records[last:])
}
