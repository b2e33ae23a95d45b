package packs

import (
	"crypto/sha256"
	"encoding/binary"
	"os"
	"runtime"
	"testing"
)

func numbered(i int) Ref {
	sum := sha256.Sum256(binary.BigEndian.AppendUint64(nil, uint64(i)))
	return Ref{Pack: uint64(i / 100), Offset: uint32(i), Size: 1, Sum: sum}
}

func wantFound(t *testing.T, l *lookup, ref Ref, want bool) {
	t.Helper()
	got, found, err := l.find(ref.Sum)
	if err != nil || found != want || found && got != ref {
		t.Fatalf("looking for %v gave %v, %t, %v", ref, got, found, err)
	}
}

func newLookup(t testing.TB, loading bool) *lookup {
	l := &lookup{dir: t.TempDir(), loading: loading}
	t.Cleanup(func() { l.discard(0) })
	return l
}

func TestALookupFindsWhatWasLoadedAndAdded(t *testing.T) {
	l := newLookup(t, true)
	const loaded, count, perRun = 10 * (2*fanIn + 3), 10_000, 10
	for i := range count {
		if i == loaded {
			must(t, l.loaded())
		}
		must(t, l.add(numbered(i)))
		if i%perRun == perRun-1 && i < count-perRun {
			must(t, l.spill())
		}
		if len(l.runs) > fanIn+2 || i >= loaded && len(l.runs) > 7 {
			t.Fatalf("there are %d runs after %d pieces", len(l.runs), i)
		}
	}
	for i := range 2 * count {
		wantFound(t, l, numbered(i), i < count)
	}
	if names, err := os.ReadDir(l.dir); err != nil || len(names) > 0 {
		t.Errorf("a crash would leave %v (%v)", names, err)
	}
}

// A pod can write data whose sums begin alike.
func TestALookupFindsSumsThatAreNotSpreadEvenly(t *testing.T) {
	l := newLookup(t, false)
	alike := func(i int) Ref {
		ref := numbered(i)
		clear(ref.Sum[:20])
		return ref
	}
	const count = 20*rowsAtOnce + 1
	for i := range count {
		must(t, l.add(alike(i)))
	}
	must(t, l.rest())
	for i := range 2 * count {
		wantFound(t, l, alike(i), i < count)
	}
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the second empties pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestALookupDoesNotHoldItsPiecesInMemory(t *testing.T) {
	l := newLookup(t, false)
	before := liveHeap()
	const count = 8 * maxRecent
	for i := range count - 1 {
		must(t, l.add(numbered(i)))
	}
	if grown := liveHeap() - before; grown > 5<<20 {
		t.Errorf("%d pieces take %d bytes", count, grown)
	}
	wantFound(t, l, numbered(0), true)
}

func TestAWriterAtRestHoldsNoBuffers(t *testing.T) {
	v := newVolume(t)
	v.options.Sink = &drain{}
	before := liveHeap()
	w := v.open()
	_, err := store(t.Context(), w, noise(1, MaxSize))
	must(t, err)
	must(t, w.Flush(t.Context()))
	if grown := liveHeap() - before; grown > 1<<20 {
		t.Errorf("it holds %d bytes", grown)
	}
}
