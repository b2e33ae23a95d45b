package volumedir

import (
	"context"
	"fmt"
	"io/fs"
	"math"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/storage/filetree"
)

// Space is an amount of both things that a filesystem can run out of.
type Space struct{ Bytes, Files int64 }

func (s Space) covers(need Space) bool { return s.Bytes >= need.Bytes && s.Files >= need.Files }

// Room returns how much a restore may still write.
func (d Dir) Room() (Space, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(d.Path, &stat); err != nil {
		return Space{}, &fs.PathError{Op: "measure", Path: d.Path, Err: err}
	}
	var reserve Space
	if d.Reserve != nil {
		reserve = d.Reserve(Space{int64(stat.Blocks) * stat.Bsize, int64(stat.Files)})
	}
	room := Space{max(int64(stat.Bavail)*stat.Bsize-reserve.Bytes, 0), max(int64(stat.Ffree)-reserve.Files, 0)}
	if stat.Files == 0 { // Btrfs, on the host of a node in namespaces, does not count them.
		room.Files = math.MaxInt64
	}
	return room, nil
}

// checkRoom refuses a volume that is known not to fit.
func (d Dir) checkRoom(need Space) error {
	room, err := d.Room()
	switch {
	case err != nil:
		return err
	case room.Bytes < need.Bytes:
		return fmt.Errorf("%w: it needs %d MiB, and %d MiB can be spared", ErrNoRoom, (need.Bytes-1)>>20+1,
			room.Bytes>>20)
	case room.Files < need.Files:
		return fmt.Errorf("%w: it has %d files, and %d can be spared", ErrNoRoom, need.Files, room.Files)
	}
	return nil
}

const (
	// block is the most that an entry, or the rounding of a write, is taken to cost.
	block = 4 << 10
	// A guard looks at the disk again after so much, since pods write to it too.
	bytesBetweenLooks = 4 << 20
	filesBetweenLooks = 256
)

// A guard stops a restore before that eats into the disk's reserve. No quota would, since none holds for root.
type guard struct {
	stopped   func() error
	dir       Dir
	extractor *filetree.Extractor
	// credit is what may be written before the next look.
	credit Space
}

func newGuard(ctx context.Context, d Dir, extractor *filetree.Extractor) *guard {
	return &guard{stopped: ctx.Err, dir: d, extractor: extractor}
}

func (g *guard) Entry(e filetree.Entry) error {
	if err := g.spend(Space{block, 1}); err != nil {
		return err
	}
	return g.extractor.Entry(e)
}

func (g *guard) Data(offset int64, data []byte) error {
	var need Space
	if !g.extractor.Discards() {
		need.Bytes = int64(len(data)) + block
	}
	if err := g.spend(need); err != nil {
		return err
	}
	return g.extractor.Data(offset, data)
}

func (g *guard) spend(need Space) error {
	if err := g.stopped(); err != nil {
		return err
	}
	if !g.credit.covers(need) {
		room, err := g.dir.Room()
		if err != nil {
			return err
		}
		if !room.covers(need) {
			return fmt.Errorf("%w: it has filled what can be spared", ErrNoRoom)
		}
		g.credit = Space{min(room.Bytes, bytesBetweenLooks), min(room.Files, filesBetweenLooks)}
	}
	g.credit = Space{g.credit.Bytes - need.Bytes, g.credit.Files - need.Files}
	return nil
}
