package packs

import (
	"bytes"
	"crypto/sha256"
	"maps"
	"slices"
)

const (
	// maxRecent is how many Refs a lookup holds in memory.
	maxRecent = 28 << 10
	// Each run is kept at least growth times as large as all later ones together, so that there are few to search.
	growth = 4
	// fanIn is how many runs are merged at a time while the index is loaded.
	fanIn = 64
)

// A lookup finds pieces by their sums, in bounded memory. Its files last only as long as it does, and are written from
// start to end. A hash table in a file would be written at random, which costs a page of the disk for each piece once
// the table has outgrown the page cache.
type lookup struct {
	dir    string
	recent map[[sha256.Size]byte]place
	runs   []*run
	// loading is set until the first search can come. Runs are then merged as little as possible.
	loading bool
	buffer  [rowsAtOnce * RefSize]byte
}

// A place is a Ref without its sum.
type place struct {
	pack         uint64
	offset, size uint32
}

func (p place) of(sum [sha256.Size]byte) Ref {
	return Ref{Pack: p.pack, Offset: p.offset, Size: p.size, Sum: sum}
}

func (l *lookup) add(ref Ref) error {
	if l.recent == nil {
		l.recent = map[[sha256.Size]byte]place{}
	}
	l.recent[ref.Sum] = place{ref.Pack, ref.Offset, ref.Size}
	if len(l.recent) < maxRecent {
		return nil
	}
	return l.spill()
}

func (l *lookup) find(sum [sha256.Size]byte) (Ref, bool, error) {
	if p, found := l.recent[sum]; found {
		return p.of(sum), true, nil
	}
	for _, r := range l.runs {
		if ref, found, err := r.find(sum, l.buffer[:]); found || err != nil {
			return ref, found, err
		}
	}
	return Ref{}, false, nil
}

// spill moves what is in memory to a run.
func (l *lookup) spill() error {
	if len(l.recent) == 0 {
		return nil
	}
	sums := slices.AppendSeq(make([][sha256.Size]byte, 0, len(l.recent)), maps.Keys(l.recent))
	slices.SortFunc(sums, func(a, b [sha256.Size]byte) int { return bytes.Compare(a[:], b[:]) })
	var next row
	r, err := writeRun(l.dir, int64(len(sums)), !l.loading, func() (*row, error) {
		l.recent[sums[0]].of(sums[0]).Append(next[:0])
		sums = sums[1:]
		return &next, nil
	})
	if err != nil {
		return err
	}
	l.runs = append(l.runs, r)
	clear(l.recent)
	if first := l.firstToMerge(); first < len(l.runs)-1 {
		return l.merge(first)
	}
	return nil
}

// firstToMerge returns the first of the last runs that should become one.
func (l *lookup) firstToMerge() int {
	first := len(l.runs) - 1
	if l.loading {
		if from := len(l.runs) - fanIn; from >= 0 && l.runs[from].count == l.runs[first].count {
			return from
		}
		return first
	}
	for later := l.runs[first].count; first > 0 && l.runs[first-1].count < growth*later; later += l.runs[first].count {
		first--
	}
	return first
}

func (l *lookup) merge(first int) error {
	merged, err := mergeRuns(l.dir, l.runs[first:], !l.loading)
	if err != nil {
		return err
	}
	l.discard(first)
	l.runs = append(l.runs, merged)
	return nil
}

// loaded makes what was added so far searchable.
func (l *lookup) loaded() error {
	if err := l.rest(); err != nil {
		return err
	}
	l.loading = false
	if len(l.runs) == 0 {
		return nil
	}
	return l.merge(0)
}

// rest gives up most of the lookup's memory, until more is added.
func (l *lookup) rest() error {
	if err := l.spill(); err != nil {
		return err
	}
	l.recent = nil
	return nil
}

// discard closes the runs from first on, which frees their room on the disk.
func (l *lookup) discard(first int) {
	for _, r := range l.runs[first:] {
		r.file.Close()
	}
	l.runs = slices.Delete(l.runs, first, len(l.runs))
}
