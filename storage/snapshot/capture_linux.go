package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/packs"
	"github.com/keelson-os/keelson/storage/snapshot/catalog"
)

// A capture is the work on one volume.
type capture struct {
	Volume
	settle  time.Duration
	meter   meter
	started time.Time
	tree    *filetree.Tree
	root    os.FileInfo
	// keepsTimes says that the filesystem is known to move ctime as the package's comment assumes.
	keepsTimes bool
	watcher    *watcher
	room       *room
	header     header
	table      *table

	// sweeps is how many of the next passes must walk everything.
	sweeps int
	// carried is what the next pass must heed, beside the watcher's events.
	carried *changes
	// openBefore has what was held when the attempt began, if the kernel reports only on what it is told of.
	openBefore inodes
	unsettled  map[uint64]unsettledFile

	// These come from the pass during the pause. late has the events that came while it ran.
	instant time.Time
	last    *pass
	held    inodes
	late    *changes

	// err ends the capture. miss is why the last pause was of no use, and another may do better.
	err, miss error
}

func (c *capture) alive() bool  { return c.err == nil }
func (c *capture) missed() bool { return c.err == nil && c.miss != nil }

func (c *capture) open(ctx context.Context, most reach) (err error) {
	c.started, c.carried, c.unsettled = time.Now(), newChanges(), map[uint64]unsettledFile{}
	if err := os.MkdirAll(c.StateDir, 0o700); err != nil {
		return err
	}
	if c.root, err = os.Lstat(c.Dir); err != nil {
		return err
	}
	if c.tree, err = filetree.Open(c.Dir, c.StateDir); err != nil {
		return err
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(c.Dir, &stat); err != nil {
		return fmt.Errorf("examine the filesystem of %s: %w", c.Dir, err)
	}
	if c.keepsTimes = stat.Type == unix.EXT4_SUPER_MAGIC || stat.Type == unix.XFS_SUPER_MAGIC; !c.keepsTimes {
		most = nothing
	}
	c.watcher = watch(c.Dir, most)
	c.room = &room{dir: c.StateDir, keepFree: c.KeepFree}
	return c.load(ctx)
}

func (c *capture) close() {
	c.last.close()
	c.table.close()
	if c.watcher != nil {
		c.watcher.close()
	}
	if c.tree != nil {
		c.tree.Close()
	}
}

// begin starts an attempt. Events from before it are not known, or were used up by a pause that came to nothing.
func (c *capture) begin(ctx context.Context, processes func() ([]int, error)) (err error) {
	if c.last != nil { // These overrule stamps, so they are still needed.
		c.carried.written.addAll(c.last.changes.written)
	}
	if c.late != nil {
		c.carried.written.addAll(c.late.written)
	}
	c.last.close()
	c.last, c.miss = nil, nil
	c.carried.lost = true
	if c.watcher.partial() {
		c.openBefore, err = heldNow(ctx, processes)
	}
	return err
}

// whyBlind returns nil if the kernel reports changes.
func (c *capture) whyBlind() error {
	switch {
	case c.watcher == nil:
		return nil
	case !c.keepsTimes:
		return errOtherFilesystem
	default:
		return c.watcher.whyBlind()
	}
}

// nextChanges returns all that a pass must look at.
func (c *capture) nextChanges() *changes {
	changes := c.watcher.take()
	changes.add(c.carried)
	c.carried = newChanges()
	// The second walk covers the time before each directory was watched, and finds files that are written silently.
	if changes.lost && !c.watcher.blind() || changes.unwatched {
		c.sweeps = 2
	}
	if c.sweeps > 0 {
		c.sweeps--
		changes.everywhere, changes.unwatched = true, c.watcher.partial()
	}
	return changes
}

func (c *capture) livePass(ctx context.Context) error {
	p := &pass{capture: c, changes: c.nextChanges()}
	defer p.close()
	if err := p.run(ctx); err != nil || p.delta.records == 0 {
		return err
	}
	return c.absorb(ctx, p, func(*catalog.Entry) {})
}

func (c *capture) pausedPass(ctx context.Context, instant time.Time, held inodes) (err error) {
	c.instant, c.held = instant, held
	c.last = &pass{capture: c, changes: c.nextChanges()}
	c.last.changes.touched.addAll(held)
	if c.last.spool, err = c.room.create(); err != nil {
		return err
	}
	if err := c.last.run(ctx); err != nil {
		return err
	}
	if now, err := os.Lstat(c.Dir); err != nil || !os.SameFile(now, c.root) {
		return fmt.Errorf("%s was removed or replaced during the capture", c.Dir)
	}
	return nil
}

// absorbPause stores what was spooled, and makes the table show the instant of the pause.
func (c *capture) absorbPause(ctx context.Context) error {
	if c.missed() {
		return nil
	}
	defer c.last.close()
	// No process could write to these without opening them first, so their next change will move their ctime.
	silent := !c.last.changes.lost && !c.late.lost
	return c.absorb(ctx, c.last, func(e *catalog.Entry) {
		if c.late.touched.has(e.Stamp.Inode) && !c.held.has(e.Stamp.Inode) {
			c.miss = cmp.Or(c.miss, fmt.Errorf("%s: %w", filetree.Quote(e.Path), errChanged))
		}
		if silent && c.miss == nil && e.Flags == watched && !c.held.has(e.Stamp.Inode) {
			e.Flags = settled
		}
	})
}

// finish stores the table as the snapshot's catalog, and keeps it for the next capture.
func (c *capture) finish(ctx context.Context) Result {
	if err := cmp.Or(c.err, c.miss); err != nil {
		return Result{Err: err}
	}
	result, out := Result{Time: c.instant}, catalog.NewWriter(ctx, c.Writer)
	err := c.table.each(ctx, func(at *cursor) error {
		c.meter.advance(0, 0)
		if at.entry.Path != "" {
			result.Files++
		}
		if err := out.Entry(at.entry.Entry); err != nil {
			return err
		}
		return at.extents(func(e catalog.Extent) error {
			result.Bytes += int64(e.Ref.Size)
			return out.Extent(e.Offset, e.Ref)
		})
	})
	if err != nil {
		return Result{Err: err}
	}
	if result.Snapshot, err = out.Finish(); err != nil {
		return Result{Err: err}
	}
	if !c.Throwaway {
		_ = c.save() // The snapshot is whole. Without this table, the next capture only reads more.
	}
	return result
}

// store makes pieces of what r holds, which belongs at an offset in the file that out is at.
func (c *capture) store(ctx context.Context, out *tableWriter, offset int64, r io.Reader) error {
	return c.Writer.Store(ctx, r, func(piece []byte, ref packs.Ref) error {
		extent := catalog.Extent{Offset: offset, Ref: ref, Quick: c.header.quickHash(piece)}
		offset += int64(len(piece))
		c.meter.advance(0, int64(len(piece)))
		return out.extent(extent)
	})
}
