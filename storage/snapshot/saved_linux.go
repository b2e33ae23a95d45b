package snapshot

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/zeebo/xxh3"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/storage/snapshot/catalog"
)

const (
	savedName = "table"
	// magic starts a table's file. One that starts otherwise is not used, and is replaced.
	magic      = "keelson-table 1\n"
	bootIDSize = 36
	headerSize = int64(len(magic) + bootIDSize + 8)
)

// A header comes before a table's records.
type header struct {
	boot [bootIDSize]byte
	// seed is secret, so that those who can choose what a database stores cannot choose what collides.
	seed uint64
}

func (h header) encode() []byte {
	return binary.LittleEndian.AppendUint64(append([]byte(magic), h.boot[:]...), h.seed)
}

func readHeader(file *os.File) (h header, ok bool) {
	data := make([]byte, headerSize)
	if _, err := file.ReadAt(data, 0); err != nil {
		return header{}, false
	}
	if data, ok = bytes.CutPrefix(data, []byte(magic)); !ok {
		return header{}, false
	}
	return header{boot: [bootIDSize]byte(data), seed: binary.LittleEndian.Uint64(data[bootIDSize:])}, true
}

func newHeader() (h header, err error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return header{}, fmt.Errorf("find out which boot this is: %w", err)
	}
	copy(h.boot[:], boot)
	var seed [8]byte
	rand.Read(seed[:])
	h.seed = binary.LittleEndian.Uint64(seed[:])
	return h, nil
}

func (h header) quickHash(data []byte) [16]byte { return xxh3.Hash128Seed(data, h.seed).Bytes() }

// load starts from the table of the last capture, or from an empty one if that cannot be used.
func (c *capture) load(ctx context.Context) (err error) {
	if c.header, err = newHeader(); err != nil {
		return err
	}
	if !c.Throwaway && c.loadSaved(ctx) == nil {
		return nil
	}
	c.table.close()
	c.table = nil
	empty, err := newTable(c.room, c.header)
	if err != nil {
		return err
	}
	c.table = empty.table
	return empty.finish()
}

// loadSaved checks and indexes the saved table. The first pass must read the files that it does not vouch for.
func (c *capture) loadSaved(ctx context.Context) error {
	file, err := os.Open(filepath.Join(c.StateDir, savedName))
	if err != nil {
		return err
	}
	c.table = &table{file: file}
	saved, ok := readHeader(file)
	if !ok {
		return catalog.ErrDamaged
	}
	c.header.seed = saved.seed
	if c.table.index, err = c.room.create(); err != nil {
		return err
	}
	records := catalog.NewDecoder(recordsFrom(file, 0))
	for ctx.Err() == nil {
		c.meter.advance(0, 0)
		entry, err := records.Next()
		if errors.Is(err, io.EOF) {
			return c.table.index.Flush()
		}
		if err != nil {
			return err
		}
		if err := c.table.note(entry.Stamp.Inode, records.Offset()); err != nil {
			return err
		}
		usable := saved.boot == c.header.boot
		err = eachExtent(records, func(e catalog.Extent) error {
			usable = usable && c.Writer.Has(e.Ref)
			return nil
		})
		if err != nil {
			return err
		}
		if !usable {
			c.carried.written.add(entry.Stamp.Inode)
		}
	}
	return ctx.Err()
}

func (c *capture) save() error {
	path := filepath.Join(c.StateDir, savedName)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return atomicfile.Name(c.table.file, path)
}
