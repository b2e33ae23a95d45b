package snapshot

import (
	"context"
	"maps"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/snapshot/catalog"
)

const (
	// largeFile is the size from which it pays to read a file once more, so that the pause need not.
	largeFile = 16 << 20
	// worthWaiting is how much reading a wait must spare the pause. From a slow disk, that takes about a second.
	worthWaiting = 256 << 20
	// maxUnsettled bounds the large files that a capture keeps in mind.
	maxUnsettled = 1024
)

// An unsettledFile is a large one, which the pause must read if a pod has it open.
type unsettledFile struct {
	path  string
	stamp filetree.Stamp
	// size leaves out the holes.
	size int64
}

// noteRead follows the reading of a file that has so much data.
func (c *capture) noteRead(e catalog.Entry, size int64) {
	delete(c.unsettled, e.Stamp.Inode)
	if c.keepsTimes && e.Flags != settled && size >= largeFile && len(c.unsettled) < maxUnsettled {
		c.unsettled[e.Stamp.Inode] = unsettledFile{e.Path, e.Stamp, size}
	}
}

// letSettle waits for large files that are open but no longer written, until their stamps can be believed. It reports
// whether there are any for the next pass to read, which settles them.
func (g *group) letSettle(ctx context.Context) (found bool) {
	var held inodes
	g.each(func(c *capture) error {
		if held == nil && len(c.unsettled) > 0 {
			held, _ = heldNow(ctx, g.processes) // A file that is left out only makes the pause longer.
		}
		maps.DeleteFunc(c.unsettled, func(inode uint64, _ unsettledFile) bool { return !held.has(inode) })
		return nil
	})
	interval := g.settle / 30
	for end := time.Now().Add(g.settle + interval); ; {
		var young int64
		g.each(func(c *capture) error {
			young += c.stillTooYoung()
			return nil
		})
		if young < g.worthWaiting || time.Now().After(end) || !retry.Sleep(ctx, interval) {
			break
		}
	}
	g.each(func(c *capture) error {
		for inode, f := range c.unsettled {
			if c.age(f.stamp) > c.settle {
				c.carried.touch(inode, false)
				found = true
			}
		}
		return nil
	})
	return found
}

// stillTooYoung forgets the unsettled files that have changed again, and returns the size of those that need more time.
func (c *capture) stillTooYoung() (size int64) {
	for inode, f := range c.unsettled {
		c.meter.advance(0, 0)
		if age := c.age(f.stamp); age < -time.Second || !c.cleanIfUnchanged(f) {
			delete(c.unsettled, inode)
		} else if age <= c.settle {
			size += f.size
		}
	}
	return size
}

// cleanIfUnchanged has the kernel start to write a file's dirty pages. It does not wait for that, so it uses up no
// write error.
func (c *capture) cleanIfUnchanged(f unsettledFile) bool {
	file, err := c.tree.OpenFile(f.path)
	if err != nil {
		return false
	}
	defer file.Close()
	stamp, err := file.Stamp()
	return err == nil && stamp == f.stamp && unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE) == nil
}
