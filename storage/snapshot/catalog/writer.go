package catalog

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/packs"
)

// A stored catalog begins with a record whose body is its version. An extent's body is a Ref, and then the size of the
// hole before it. So the records of a file's unchanged pieces stay the same when data is inserted before them.
const (
	tagVersion    = 'v'
	storedVersion = 1
)

// A Writer stores a snapshot's catalog. It refuses what a restore would refuse, so that a fault shows when the backup
// is taken. After an error, every call returns that error.
type Writer struct {
	stream  *packs.Stream
	checker *filetree.Writer
	// last is the last entry, and end is where its last extent ends.
	last         filetree.Entry
	end          int64
	body, record []byte
	err          error
}

// NewWriter begins the one catalog of w. The snapshot uses the packs of the extents that it is given, and no others.
func NewWriter(ctx context.Context, w *packs.Writer) *Writer {
	c := &Writer{stream: w.NewStream(ctx), checker: filetree.NewWriter(io.Discard)}
	c.err = c.write(tagVersion, []byte{storedVersion})
	return c
}

// Entry adds an entry. The root comes first, and the rest in the order of [filetree.Compare].
func (c *Writer) Entry(e filetree.Entry) error {
	if c.err == nil {
		c.err = c.entry(e)
	}
	return c.err
}

func (c *Writer) entry(e filetree.Entry) error {
	if err := c.checker.Entry(e); err != nil {
		return err
	}
	c.last, c.end = e, 0
	c.body = filetree.AppendEntry(c.body[:0], e)
	return c.write(tagEntry, c.body)
}

// Extent adds a piece to the last entry, after any that it has. [packs.Writer.Has] must hold for the Ref.
func (c *Writer) Extent(offset int64, ref packs.Ref) error {
	if c.err == nil {
		c.err = c.extent(offset, ref)
	}
	return c.err
}

func (c *Writer) extent(offset int64, ref packs.Ref) error {
	if offset < c.end || int64(ref.Size) > c.last.Size-offset {
		return fmt.Errorf("%s cannot have %d bytes of data at %d", filetree.Quote(c.last.Path), ref.Size, offset)
	}
	if err := c.stream.Use(ref); err != nil {
		return fmt.Errorf("%s: %w", filetree.Quote(c.last.Path), err)
	}
	c.body = binary.AppendUvarint(ref.Append(c.body[:0]), uint64(offset-c.end))
	c.end = offset + int64(ref.Size)
	return c.write(tagExtent, c.body)
}

// Finish returns once the catalog and all of its pieces are stored for good.
func (c *Writer) Finish() (packs.Snapshot, error) {
	if c.err != nil {
		return packs.Snapshot{}, c.err
	}
	if err := c.checker.Close(); err != nil {
		return packs.Snapshot{}, err
	}
	if err := c.write(tagEnd, nil); err != nil {
		return packs.Snapshot{}, err
	}
	return c.stream.Finish()
}

func (c *Writer) write(tag byte, body []byte) error {
	c.record = appendRecord(c.record[:0], tag, body)
	_, err := c.stream.Write(c.record)
	return err
}
