package packs

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

// A drain is a Sink that only counts.
type drain struct{ bytes atomic.Int64 }

func (d *drain) Put(_ context.Context, pack []byte) error {
	d.bytes.Add(int64(len(pack)))
	return nil
}

const benchSize = 64 << 20

var benchFiles = []struct {
	name string
	fill func(seed, size int) []byte
	size int
}{
	{"noise", noise, benchSize},
	{"text", prose, benchSize},
	{"text-in-10KiB", prose, 10 << 10},
	{"text-in-200B", prose, 200},
}

func BenchmarkFirstBackup(b *testing.B) {
	for _, c := range benchFiles {
		b.Run(c.name, func(b *testing.B) {
			files := slices.Collect(slices.Chunk(c.fill(1, benchSize), c.size))
			b.SetBytes(benchSize)
			var sent int64
			for b.Loop() {
				v := newVolume(b)
				v.options.Sink = &drain{}
				w := v.open()
				for _, file := range files {
					must(b, w.Store(b.Context(), bytes.NewReader(file), func([]byte, Ref) error { return nil }))
				}
				must(b, w.Flush(b.Context()))
				sent = w.Uploaded()
				must(b, w.Close())
			}
			b.ReportMetric(100*float64(sent)/benchSize, "%stored")
		})
	}
}

func BenchmarkRestore(b *testing.B) {
	for _, c := range benchFiles {
		b.Run(c.name, func(b *testing.B) {
			v := newVolume(b)
			w := v.open()
			refs, err := store(b.Context(), w, slices.Collect(slices.Chunk(c.fill(1, benchSize), c.size))...)
			must(b, err)
			snapshot := v.finish(w, refs)
			b.SetBytes(benchSize)
			for b.Loop() {
				r := v.reader(snapshot)
				for some := range slices.Chunk(refs, len(refs)/4+1) {
					_, err := r.ReadAll(b.Context(), some)
					must(b, err)
				}
			}
		})
	}
}

// BenchmarkTwoMillionPieces reports the most memory that was live while they were stored, and how long their index then
// takes to open.
func BenchmarkTwoMillionPieces(b *testing.B) {
	var most int64
	var opening time.Duration
	for b.Loop() {
		v := newVolume(b)
		v.options.Sink, v.options.Usable = &drain{}, nil
		before := liveHeap()
		w := v.open()
		piece := noise(1, 100)
		for i := range 2_000_000 {
			binary.BigEndian.PutUint64(piece, uint64(i))
			if _, err := w.Put(b.Context(), piece); err != nil {
				b.Fatal(err)
			}
			if i%100_000 == 0 {
				most = max(most, liveHeap()-before)
			}
		}
		must(b, w.Flush(b.Context()))
		must(b, w.Close())
		start := time.Now()
		must(b, v.open().Close())
		opening = time.Since(start)
	}
	b.ReportMetric(float64(most)/(1<<20), "MiB-live")
	b.ReportMetric(opening.Seconds(), "s/open")
}
