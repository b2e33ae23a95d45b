package faults

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/keelson-os/keelson/base/atomicfile"
)

// A Tally counts calls.
type Tally struct {
	// Reads and Writes are the calls to apiservers that were acknowledged, and Failed all others.
	Reads, Writes, Failed int
	// Records are the calls between pods that were acknowledged, and FailedRecords all others.
	Records, FailedRecords int
}

func (t *Tally) add(more Tally) {
	t.Reads += more.Reads
	t.Writes += more.Writes
	t.Failed += more.Failed
	t.Records += more.Records
	t.FailedRecords += more.FailedRecords
}

// progress is what is stored of a run. Kinds and Calls count only the faults after which all was healthy.
type progress struct {
	Seed   uint64 `json:"seed"`
	Passed []int  `json:"passed"`
	// Failed keeps a fault's number even when it has passed on a later try.
	Failed []int           `json:"failed"`
	Kinds  map[string]kind `json:"kinds"`
	Calls  Tally           `json:"calls"`
}

// A kind has how many faults of one kind have passed, and how long they took with their checks.
type kind struct {
	Count   int           `json:"count"`
	Total   time.Duration `json:"total"`
	Longest time.Duration `json:"longest"`
}

var progressFormat = atomicfile.Format[progress]{Name: "keelson-faults", Version: 2}

// settings are the environment's. Each is 0 unless it is set.
type settings struct{ seed, from, last, clusters int }

func readSettings() (s settings, err error) {
	for name, value := range map[string]*int{
		"FAULT_SEED": &s.seed, "FAULT_FROM": &s.from, "FAULTS": &s.last, "FAULT_CLUSTERS": &s.clusters,
	} {
		text := os.Getenv(name)
		if text == "" {
			continue
		}
		if *value, err = strconv.Atoi(text); err != nil || *value < 1 {
			return s, fmt.Errorf("%s is %q, and must be a number from 1 up", name, text)
		}
	}
	return s, nil
}

// A run hands out the numbers of its faults to any number of clusters, and keeps one tally.
type run struct {
	dir string
	// A replay stores no progress.
	replay bool

	mu sync.Mutex
	progress
	waiting []int
}

// openRun resumes a run of count faults that is stored in dir, or else begins one.
func openRun(dir string, count int, s settings) (*run, error) {
	count = cmp.Or(s.last, count)
	switch {
	case s.from != 0 && s.seed == 0:
		return nil, errors.New("FAULT_FROM replays a run, and needs its FAULT_SEED")
	case s.from > count:
		return nil, fmt.Errorf("there is no fault %d in a run of %d", s.from, count)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	r := &run{dir: dir, replay: s.from != 0}
	r.progress = progress{Seed: cmp.Or(uint64(s.seed), 1+rand.Uint64N(1e6)), Kinds: map[string]kind{}}
	if !r.replay {
		if err := r.resume(uint64(s.seed), count); err != nil {
			return nil, err
		}
	}
	r.waiting = r.missing(max(s.from, 1), count)
	return r, r.save()
}

// resume takes over an unfinished run of that seed, or with 0 of any.
func (r *run) resume(seed uint64, count int) error {
	files, err := fs.Glob(os.DirFS(r.dir), "seed-*.json")
	if err != nil {
		return err
	}
	for _, file := range files {
		stored, err := progressFormat.Load(filepath.Join(r.dir, file))
		if err != nil {
			return err
		}
		if (seed == 0 || seed == stored.Seed) && len(stored.missing(1, count)) > 0 {
			r.progress = stored
			break
		}
	}
	return nil
}

func (p progress) missing(first, last int) (numbers []int) {
	for number := first; number <= last; number++ {
		if !slices.Contains(p.Passed, number) {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

func (r *run) save() error {
	if r.replay {
		return nil
	}
	return progressFormat.Save(filepath.Join(r.dir, fmt.Sprintf("seed-%d.json", r.Seed)), r.progress)
}

// next returns the number of a fault that no cluster has taken, or 0 if there is none.
func (r *run) next() (number int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.waiting) > 0 {
		number, r.waiting = r.waiting[0], r.waiting[1:]
	}
	return number
}

func (r *run) pass(number int, name string, took time.Duration, calls Tally) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Passed = append(r.Passed, number)
	before := r.Kinds[name]
	r.Kinds[name] = kind{Count: before.Count + 1, Total: before.Total + took, Longest: max(before.Longest, took)}
	r.Calls.add(calls)
	return r.save()
}

func (r *run) fail(number int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Failed = append(r.Failed, number)
	return r.save()
}

func (p progress) String() string {
	lines := []string{fmt.Sprintf("seed %d: %d faults have passed, and these have failed: %v; calls: %+v",
		p.Seed, len(p.Passed), p.Failed, p.Calls)}
	for _, name := range slices.Sorted(maps.Keys(p.Kinds)) {
		k := p.Kinds[name]
		lines = append(lines, fmt.Sprintf("%s: %d, of %.1f s on average and %.1f s at most",
			name, k.Count, k.Total.Seconds()/float64(k.Count), k.Longest.Seconds()))
	}
	return strings.Join(lines, "\n")
}
