// Package faults is the fault suite: one loop that picks faults while clients and pods work, and checks what they saw.
//
// Each fault follows from the seed and its own number alone. The timing of what runs beside it does not.
//
//	FAULT_SEED      is the run's seed
//	FAULT_FROM      replays that run from this fault, counted from 1, and stores no progress
//	FAULTS          ends the run at this fault
//	FAULT_CLUSTERS  is how many clusters share the faults of a test that calls [Spread]
//
// A run that was interrupted or has failed is resumed, on new clusters. Otherwise, with no seed, a new one is drawn.
// out/faults/NAME/ has each seed's progress, every call to an apiserver, and a picture of a history that is not
// linearizable.
package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A Fault is one kind. Inflict also takes it away again, and says what it did.
type Fault struct {
	Name    string
	Inflict func(t *testing.T, r *rand.Rand) string
}

// A Suite is a cluster, and what may be done to it.
type Suite struct {
	Name   string
	Faults []Fault
	Count  int
	// Seed, unless it is 0, is that of every run. None is then resumed, and the environment is ignored.
	Seed uint64
	// Clients and Scribes each work without end, with Pause between their calls on average during a fault.
	// There are no Scribes, or at least two.
	Clients []*ledger.Client
	Scribes []Scribe
	Pause   time.Duration
	// AwaitHealthy must return after every fault. Patience is for each of the calls that must then succeed.
	AwaitHealthy func(t *testing.T)
	Patience     time.Duration
}

// Between returns a time from a range.
func Between(r *rand.Rand, least, most time.Duration) time.Duration {
	return (least + time.Duration(r.Int64N(int64(most-least)))).Round(time.Millisecond)
}

// A pace spaces the calls that are made during one fault.
type pace struct {
	pause time.Duration
	// over is set once the fault has been taken away.
	over atomic.Bool
}

// rest follows a call, and reports whether to make another. It varies, so that callers do not stay in step.
//
// Most of a run is spent waiting for nodes to start, and calls that succeed meanwhile would take most of its CPU.
// So those slow down. A caller that fails keeps its pace, and is there when its server gives its first answers.
func (p *pace) rest(ctx context.Context, failure error) bool {
	pause := p.pause
	if failure == nil && p.over.Load() {
		pause *= 8
	}
	return retry.Sleep(ctx, rand.N(2*pause+1))
}

// pick has every kind once, in a shuffled order, before any comes again.
func (s Suite) pick(seed uint64, number int) (Fault, *rand.Rand) {
	i, kinds := number-1, len(s.Faults)
	order := rand.New(rand.NewPCG(^seed, uint64(i/kinds))).Perm(kinds)
	return s.Faults[order[i%kinds]], rand.New(rand.NewPCG(seed, uint64(i)))
}

func begin(t *testing.T, name string, count int, seed uint64) (*run, settings) {
	set := settings{seed: int(seed), from: 1}
	var err error
	if seed == 0 {
		if set, err = readSettings(); err != nil {
			t.Fatal(err)
		}
	}
	r, err := openRun(rig.Out(filepath.Join("faults", name)), count, set)
	if err != nil {
		t.Fatal(err)
	}
	return r, set
}

// Run returns an [ErrNotLinearizable] or an [ErrRecordLost] for what was seen, and fails the test for all else.
func (s Suite) Run(t *testing.T) error {
	r, _ := begin(t, s.Name, s.Count, s.Seed)
	defer func() { t.Log(r.progress) }()
	return s.serve(t, r)
}

// Hold is Run for a cluster that must pass.
func (s Suite) Hold(t *testing.T) {
	if err := s.Run(t); err != nil {
		t.Fatal(err)
	}
}

// Spread holds one run on FAULT_CLUSTERS clusters, each of which takes the next fault when it is free.
// A cluster that fails takes no more, and the others go on. The suites need no Name, Count or Seed.
func Spread(t *testing.T, name string, count int, start func(t *testing.T) Suite) {
	r, set := begin(t, name, count, 0)
	var starting sync.Mutex // to start a cluster takes far more CPU than to run one
	startAlone := func(t *testing.T) Suite {
		starting.Lock()
		defer starting.Unlock()
		return start(t)
	}
	serve := func(t *testing.T) {
		s := startAlone(t)
		s.Name = name
		if err := s.serve(t, r); err != nil {
			t.Error(err)
		}
	}
	var clusters sync.WaitGroup
	for i := range min(max(set.clusters, 1), len(r.waiting)) {
		clusters.Go(func() { t.Run(fmt.Sprint("Cluster", i+1), serve) }) // t.Parallel would heed -parallel
	}
	clusters.Wait()
	t.Log(r.progress)
	if len(r.waiting) > 0 {
		t.Errorf("%d faults were not tried", len(r.waiting))
	}
}

// A trial is one cluster's share of a run.
type trial struct {
	Suite
	run       *run
	registers *workload
	volumes   *dictation
}

// serve inflicts the run's faults, until none is left or one fails.
func (s Suite) serve(t *testing.T, r *run) error {
	volumes := newDictation(t, s)
	number := r.next()
	if number == 0 {
		return nil
	}
	registers := newWorkload(t, s, filepath.Join(r.dir, fmt.Sprintf("%d-from-%d", r.Seed, number)))
	share := trial{Suite: s, run: r, registers: registers, volumes: volumes}
	for ; number != 0; number = r.next() {
		if err := share.try(t, number); err != nil || t.Failed() {
			return err
		}
	}
	s.AwaitHealthy(t) // a node may have said that it was healthy before it had noticed the last fault
	return nil
}

func (s trial) try(t *testing.T, number int) (err error) {
	defer func() { // also after t.Fatal
		if err != nil || t.Failed() {
			if err := s.run.fail(number); err != nil {
				t.Error(err)
			}
		}
	}()
	fault, r := s.pick(s.run.Seed, number)
	t.Logf("FAULT_SEED=%d FAULT_FROM=%d: %s", s.run.Seed, number, fault.Name)
	began := time.Now()
	var over time.Duration
	calling := &pace{pause: s.Pause}
	s.whileWorking(t, calling, func() {
		what := fault.Inflict(t, r)
		over = time.Since(began)
		calling.over.Store(true)
		t.Logf("fault %d: %s", number, what)
		s.AwaitHealthy(t)
	})
	healthy := time.Since(began)
	calls, historyErr := s.registers.check(t)
	records, volumesErr := s.volumes.check(t)
	calls.add(records)
	took := time.Since(began)
	t.Logf("fault %d was over after %.1f s, the cluster healthy after %.1f s, and all checked after %.1f s; %+v",
		number, over.Seconds(), healthy.Seconds(), took.Seconds(), calls)
	if err := errors.Join(historyErr, volumesErr); err != nil || t.Failed() {
		return err
	}
	return s.run.pass(number, fault.Name, took, calls)
}

// whileWorking has the clients and the pods work for as long as do takes.
func (s trial) whileWorking(t *testing.T, p *pace, do func()) {
	ctx, stop := context.WithCancel(t.Context())
	var working sync.WaitGroup
	defer working.Wait()
	defer stop()
	working.Go(func() { s.registers.work(ctx, p) })
	working.Go(func() { s.volumes.work(ctx, p) })
	do()
}
