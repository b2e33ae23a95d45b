// Package faults is the fault suite: one loop that picks faults while clients work, and checks what they saw.
//
// Each fault follows from the seed and its own number alone. The timing of what runs beside it does not.
//
//	FAULT_SEED  replays a run
//	FAULT_FROM  begins it at that fault, counted from 1
//	FAULTS      ends it at that one
//
// Without a seed, a run that was interrupted or failed is resumed, on a new cluster, and otherwise a new one is drawn.
// out/faults/NAME/ has the progress, every call, and a picture of a history that is not linearizable.
package faults

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/keelson-os/keelson/durable"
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
	// Seed, unless it is 0, is that of every run, and none is resumed.
	Seed uint64
	// Clients each work without end, with Pause between their calls.
	Clients []*ledger.Client
	Pause   time.Duration
	// AwaitHealthy must return after every fault. Patience is for the clients' last writes.
	AwaitHealthy func(t *testing.T)
	Patience     time.Duration
}

// progress counts only faults after which all was well.
type progress struct {
	Seed  uint64         `json:"seed"`
	Done  int            `json:"done"`
	Kinds map[string]int `json:"kinds"`
	Tally
}

var progressFormat = durable.Format[progress]{Name: "keelson-faults", Version: 1}

// Between returns a time from a range.
func Between(r *rand.Rand, least, most time.Duration) time.Duration {
	return (least + time.Duration(r.Int64N(int64(most-least)))).Round(time.Millisecond)
}

func setting(t *testing.T, name string) uint64 {
	n, err := strconv.ParseUint(cmp.Or(os.Getenv(name), "0"), 10, 63)
	if err != nil {
		t.Fatalf("%s must be a number: %v", name, err)
	}
	return n
}

func (s Suite) begin(t *testing.T, file string, count int) progress {
	seed := cmp.Or(setting(t, "FAULT_SEED"), s.Seed)
	last, err := progressFormat.Load(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	} else if err == nil && seed == 0 && last.Done < count {
		return last
	}
	return progress{Seed: cmp.Or(seed, 1+rand.Uint64N(1e6)), Done: int(max(setting(t, "FAULT_FROM"), 1)) - 1, Kinds: map[string]int{}}
}

// pick has every kind once, in a shuffled order, before any comes again.
func (s Suite) pick(seed uint64, i int) (Fault, *rand.Rand) {
	kinds := len(s.Faults)
	order := rand.New(rand.NewPCG(^seed, uint64(i/kinds))).Perm(kinds)
	return s.Faults[order[i%kinds]], rand.New(rand.NewPCG(seed, uint64(i)))
}

// Run returns an [ErrNotLinearizable] for what the clients saw, and fails the test for all else.
func (s Suite) Run(t *testing.T) error {
	dir, count := rig.Out(filepath.Join("faults", s.Name)), cmp.Or(int(setting(t, "FAULTS")), s.Count)
	file := filepath.Join(dir, "progress.json")
	p := s.begin(t, file, count)
	save := func() {
		if err := progressFormat.Save(file, p); err != nil {
			t.Fatal(err)
		}
	}
	save()
	if p.Done >= count {
		t.Fatalf("there is no fault %d in a run of %d", p.Done+1, count)
	}
	w := newWorkload(t, s, filepath.Join(dir, fmt.Sprintf("%d-from-%d", p.Seed, p.Done+1)))
	for p.Done < count {
		fault, r := s.pick(p.Seed, p.Done)
		began, stop := time.Now(), w.start(t)
		t.Logf("FAULT_SEED=%d FAULT_FROM=%d: %s", p.Seed, p.Done+1, fault.Name)
		what := fault.Inflict(t, r)
		s.AwaitHealthy(t)
		stop()
		tally, err := w.check(t)
		if t.Logf("%s; healthy %.0f s after it began; %+v", what, time.Since(began).Seconds(), tally); err != nil || t.Failed() {
			return err
		}
		p.Done++
		p.Kinds[fault.Name]++
		p.Tally = Tally{p.Reads + tally.Reads, p.Writes + tally.Writes, p.Failed + tally.Failed}
		save()
	}
	t.Logf("in all: %+v", p)
	return nil
}

// Hold is Run for a cluster that must pass.
func (s Suite) Hold(t *testing.T) {
	if err := s.Run(t); err != nil {
		t.Fatal(err)
	}
}
