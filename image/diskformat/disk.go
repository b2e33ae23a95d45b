// Package diskformat writes a disk in the formats that clouds and hypervisors import. Such a disk is mostly zeros, and
// the work and the room that each format takes depend only on the rest.
package diskformat

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"slices"
)

// blockSize is the unit in which a disk has data or a hole. It is also the size of qcow2's clusters.
const blockSize = 64 << 10

// A Disk is held in memory, where its zeros take no room.
type Disk struct {
	*io.SectionReader
	blocks blocks
}

// blocks has the blocks that have had data, by their offsets.
type blocks map[int64][]byte

// New returns a disk of zeros, whose size is given in GiB. Every importer takes a whole number of those.
func New(gib int64) *Disk { return ofSize(gib << 30) }

func ofSize(size int64) *Disk {
	b := blocks{}
	return &Disk{SectionReader: io.NewSectionReader(b, 0, size), blocks: b}
}

func (b blocks) ReadAt(data []byte, offset int64) (int, error) {
	for done := 0; done < len(data); {
		start, within, part := cut(data[done:], offset+int64(done))
		if block := b[start]; block != nil {
			copy(part, block[within:])
		} else {
			clear(part)
		}
		done += len(part)
	}
	return len(data), nil
}

// cut returns the block that an offset is in, the place within that block, and as much of data as fits from there.
func cut(data []byte, offset int64) (start int64, within int, part []byte) {
	within = int(offset % blockSize)
	return offset - int64(within), within, data[:min(len(data), blockSize-within)]
}

// WriteAt refuses to write beyond the disk's end.
func (d *Disk) WriteAt(data []byte, offset int64) (int, error) {
	if offset < 0 || offset+int64(len(data)) > d.Size() {
		return 0, errors.New("a write reaches beyond the disk's end")
	}
	for done := 0; done < len(data); {
		start, within, part := cut(data[done:], offset+int64(done))
		done += len(part)
		if d.blocks[start] == nil {
			if bytes.Count(part, []byte{0}) == len(part) {
				continue
			}
			d.blocks[start] = make([]byte, blockSize)
		}
		copy(d.blocks[start][within:], part)
	}
	return len(data), nil
}

// Stat fails, since the disk is no file.
func (d *Disk) Stat() (fs.FileInfo, error) { return nil, errors.ErrUnsupported }

// Sync has nothing to wait for.
func (d *Disk) Sync() error { return nil }

// Close keeps the content.
func (d *Disk) Close() error { return nil }

// offsets returns those of the blocks with data, in order.
func (d *Disk) offsets() []int64 { return slices.Sorted(maps.Keys(d.blocks)) }

// writeBlocks writes the blocks with data, in order and with no gaps.
func (d *Disk) writeBlocks(w io.Writer) error {
	for _, offset := range d.offsets() {
		if _, err := w.Write(d.blocks[offset]); err != nil {
			return err
		}
	}
	return nil
}
