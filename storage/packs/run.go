package packs

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"math/bits"
	"os"
)

const (
	// rowsAtOnce is how many Refs a search reads in one call.
	rowsAtOnce = 64
	// These bound a run's memory, at 1 MiB and 4 MiB.
	maxBucketBits = 17
	maxFilter     = 512 << 10
)

// A row is a Ref in its stored form, which sorts by the piece's sum.
type row = [RefSize]byte

func compareRows(a, b *row) int { return bytes.Compare(a[:sha256.Size], b[:sha256.Size]) }

// A run is a nameless file of rows, in order.
type run struct {
	file  *os.File
	count int64
	// starts has the first row for each value of a sum's first bits, and then count. Sums are spread evenly, so one
	// read usually finds a row.
	starts []int64
	shift  int
	// filter is a Bloom filter, which spares most reads for sums that are not there.
	filter []uint64
}

// writeRun writes count rows, which next returns in order. A run that is not searchable takes no memory.
func writeRun(dir string, count int64, searchable bool, next func() (*row, error)) (*run, error) {
	file, err := os.CreateTemp(dir, "scratch")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	r := &run{file: file, count: count}
	if searchable {
		bucketBits := min(bits.Len64(uint64(count*2/rowsAtOnce)), maxBucketBits)
		r.starts, r.shift = make([]int64, 1<<bucketBits+1), 64-bucketBits
		r.filter = make([]uint64, min(count/5+1, maxFilter))
	}
	if err := r.fill(next); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return r, nil
}

func (r *run) fill(next func() (*row, error)) error {
	out := bufio.NewWriterSize(r.file, 64<<10)
	for range r.count {
		row, err := next()
		if err != nil {
			return err
		}
		if _, err := out.Write(row[:]); err != nil {
			return err
		}
		if r.starts != nil {
			r.starts[r.bucket(row[:])+1]++
			word, mask := r.probe(row[:])
			*word |= mask
		}
	}
	for i := 1; i < len(r.starts); i++ {
		r.starts[i] += r.starts[i-1]
	}
	return out.Flush()
}

func (r *run) bucket(sum []byte) uint64 { return binary.BigEndian.Uint64(sum) >> r.shift }

// probe returns a sum's bits in the filter. Its words are in the order of the rows, which makes it quick to fill.
func (r *run) probe(sum []byte) (*uint64, uint64) {
	word, _ := bits.Mul64(binary.BigEndian.Uint64(sum), uint64(len(r.filter)))
	return &r.filter[word], 1<<(sum[16]%64) | 1<<(sum[17]%64) | 1<<(sum[18]%64) | 1<<(sum[19]%64)
}

// find looks for a sum. The buffer has room for rowsAtOnce rows.
func (r *run) find(sum [sha256.Size]byte, buffer []byte) (Ref, bool, error) {
	if word, mask := r.probe(sum[:]); *word&mask != mask {
		return Ref{}, false, nil
	}
	bucket := r.bucket(sum[:])
	for low, high := r.starts[bucket], r.starts[bucket+1]; low < high; {
		n := min(high-low, rowsAtOnce)
		first := low + (high-low-n)/2
		rows := buffer[:n*RefSize]
		if _, err := r.file.ReadAt(rows, first*RefSize); err != nil {
			return Ref{}, false, err
		}
		for rest := rows; len(rest) > 0; rest = rest[RefSize:] {
			if [sha256.Size]byte(rest) == sum {
				return ParseRef(row(rest)), true, nil
			}
		}
		if bytes.Compare(sum[:], rows[:sha256.Size]) < 0 {
			high = first
		} else {
			low = first + n
		}
	}
	return Ref{}, false, nil
}

// A cursor reads a run from its start.
type cursor struct {
	in  *bufio.Reader
	row row
}

// cursors is a heap, with the least row on top.
type cursors []*cursor

// mergeRuns writes the rows of several runs as one.
func mergeRuns(dir string, runs []*run, searchable bool) (*run, error) {
	var heap cursors
	var count int64
	for _, r := range runs {
		c := &cursor{in: bufio.NewReaderSize(io.NewSectionReader(r.file, 0, r.count*RefSize), 32<<10)}
		if _, err := io.ReadFull(c.in, c.row[:]); err != nil {
			return nil, err
		}
		heap = append(heap, c)
		count += r.count
	}
	for i := len(heap) / 2; i >= 0; i-- {
		heap.sink(i)
	}
	var least row
	return writeRun(dir, count, searchable, func() (*row, error) {
		least = heap[0].row
		_, err := io.ReadFull(heap[0].in, heap[0].row[:])
		if errors.Is(err, io.EOF) {
			heap[0] = heap[len(heap)-1]
			heap, err = heap[:len(heap)-1], nil
		}
		heap.sink(0)
		return &least, err
	})
}

// sink moves a cursor down the heap to its place.
func (h cursors) sink(i int) {
	for child := 2*i + 1; child < len(h); i, child = child, 2*child+1 {
		if child+1 < len(h) && compareRows(&h[child+1].row, &h[child].row) < 0 {
			child++
		}
		if compareRows(&h[i].row, &h[child].row) <= 0 {
			return
		}
		h[i], h[child] = h[child], h[i]
	}
}
