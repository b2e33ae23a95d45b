package snapshot

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"os"

	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/snapshot/catalog"
)

// These are the values of a record's Flags. They say which proofs may be used for it, and are stored.
const (
	// unproven is for a file whose ctime was of the tick in which it was read. Only silence spares it.
	unproven uint64 = iota
	// watched is for one whose ctime was older, but which may have been open for writing.
	watched
	// settled is for one that cannot change without a new ctime.
	settled
	// gone is for a record of a delta that removes its path.
	gone
)

// slotSize is the size of a record's slot in an index: its inode, and its offset.
const slotSize = 16

// A table is records in the order of a walk, in a file. Its index is small enough to be read whole during a pause.
type table struct {
	file    *os.File
	records int64
	index   *scratch
	// data is what file belongs to. It is nil for a table that an earlier capture has saved.
	data *scratch
}

func (t *table) close() {
	if t == nil {
		return
	}
	t.index.close()
	if t.data != nil {
		t.data.close()
	} else {
		t.file.Close()
	}
}

// note adds a record to the index.
func (t *table) note(inode uint64, offset int64) error {
	slot := binary.LittleEndian.AppendUint64(t.index.AvailableBuffer(), inode)
	_, err := t.index.Write(binary.LittleEndian.AppendUint64(slot, uint64(offset)))
	t.records++
	return err
}

// find yields the numbers of the records that have one of the inodes, in order, until visit returns false.
func (t *table) find(wanted inodes, visit func(record int64) (bool, error)) error {
	if len(wanted) == 0 {
		return nil
	}
	slots := make([]byte, 8<<10*slotSize)
	for record := int64(0); record < t.records; {
		slots = slots[:min(int64(len(slots)), (t.records-record)*slotSize)]
		if _, err := t.index.file.ReadAt(slots, record*slotSize); err != nil {
			return err
		}
		for i := 0; i < len(slots); i, record = i+slotSize, record+1 {
			if !wanted.has(binary.LittleEndian.Uint64(slots[i:])) {
				continue
			}
			if more, err := visit(record); err != nil || !more {
				return err
			}
		}
	}
	return nil
}

// each visits all records.
func (t *table) each(ctx context.Context, visit func(*cursor) error) error {
	at := &cursor{table: t}
	for record := range t.records {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := at.moveTo(record); err != nil {
			return err
		}
		if err := visit(at); err != nil {
			return err
		}
	}
	return nil
}

// A cursor is at one record of a table, or past the last. It must be moved before it is used.
type cursor struct {
	table   *table
	record  int64
	entry   catalog.Entry
	decoder *catalog.Decoder
	buffer  *bufio.Reader
}

func (c *cursor) done() bool  { return c.record >= c.table.records }
func (c *cursor) next() error { return c.moveTo(c.record + 1) }

// moveTo reads a record, whose extents can then be read once.
func (c *cursor) moveTo(record int64) (err error) {
	// To read on is quicker than to seek, unless it means passing a large file's extents.
	onward := c.decoder != nil && record == c.record+1 && c.entry.Size < 16<<20
	if c.record = record; c.done() {
		c.decoder = nil
		return nil
	}
	if !onward {
		var slot [slotSize]byte
		if _, err := c.table.index.file.ReadAt(slot[:], record*slotSize); err != nil {
			return err
		}
		if c.buffer == nil {
			c.buffer = bufio.NewReaderSize(nil, 16<<10)
		}
		c.buffer.Reset(recordsFrom(c.table.file, int64(binary.LittleEndian.Uint64(slot[8:]))))
		c.decoder = catalog.NewDecoder(c.buffer)
	}
	c.entry, err = c.decoder.Next()
	return err
}

func recordsFrom(file *os.File, offset int64) io.Reader {
	return io.NewSectionReader(file, headerSize+offset, math.MaxInt64-headerSize-offset)
}

// seek moves to the first record, from a given one on, whose path does not come before path.
func (c *cursor) seek(from int64, path string) error {
	// What is sought is often near, so the steps grow until they have passed it.
	low, high := from, c.table.records
	for step := int64(1); low < high; step *= 2 {
		middle := low + min(step-1, (high-low)/2)
		if err := c.moveTo(middle); err != nil {
			return err
		}
		if filetree.Compare(c.entry.Path, path) < 0 {
			low = middle + 1
		} else {
			high = middle
		}
		step = min(step, c.table.records)
	}
	if c.record == low && !c.done() { // The last step has read it.
		return nil
	}
	return c.moveTo(low)
}

// extents visits the extents of the record.
func (c *cursor) extents(visit func(catalog.Extent) error) error {
	return eachExtent(c.decoder, visit)
}

func eachExtent(d *catalog.Decoder, visit func(catalog.Extent) error) error {
	for {
		extent, err := d.NextExtent()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := visit(extent); err != nil {
			return err
		}
	}
}

// A tableWriter fills a new table, which can be read after finish.
type tableWriter struct {
	*table
	encoder *catalog.Encoder
}

func newTable(r *room, h header) (*tableWriter, error) {
	data, err := r.create()
	if err != nil {
		return nil, err
	}
	index, err := r.create()
	if err != nil {
		data.close()
		return nil, err
	}
	_, _ = data.Write(h.encode()) // This fits the buffer.
	return &tableWriter{&table{file: data.file, index: index, data: data}, catalog.NewEncoder(data)}, nil
}

func (w *tableWriter) entry(e catalog.Entry) error {
	if err := w.note(e.Stamp.Inode, w.encoder.Offset()); err != nil {
		return err
	}
	return w.encoder.Entry(e)
}

func (w *tableWriter) extent(e catalog.Extent) error { return w.encoder.Extent(e) }

func (w *tableWriter) finish() error {
	if err := w.encoder.Close(); err != nil {
		return err
	}
	if err := w.data.Flush(); err != nil {
		return err
	}
	return w.index.Flush()
}
