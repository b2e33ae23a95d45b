package snapshot

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/snapshot/catalog"
)

// proven reports whether a regular file, which now has a stamp, need not be read: the package's comment says why.
func (p *pass) proven(old *catalog.Entry, now filetree.Stamp) bool {
	switch {
	case now != old.Stamp || p.changes.written.has(now.Inode):
		return false
	case old.Flags == settled:
		return true
	case old.Flags == unproven || p.changes.lost || p.changes.touched.has(now.Inode):
		return false
	default:
		return !p.changes.unwatched || old.LinkGroup == 0 // It may have been written under another name.
	}
}

// mayHide reports whether a file may be open under a name in a removed directory, of which no watched one hears. Either
// it was open when the attempt began, or it has lost that name since, which has moved its ctime.
func (c *capture) mayHide(stamp filetree.Stamp) bool {
	const lag = 20 * time.Millisecond // of the coarse clock
	return c.openBefore.has(stamp.Inode) || c.age(stamp) <= time.Since(c.started)+tickOf(stamp)+lag
}

// tickOf returns how much later than its ctime, by the coarse clock, a file may have been changed.
func tickOf(stamp filetree.Stamp) time.Duration {
	if stamp.Ctime%int64(time.Second) == 0 { // Inodes of 128 bytes have only whole seconds.
		return time.Second
	}
	return 0
}

// proofFor returns the flags for a file that has a stamp, and is about to be read.
func (c *capture) proofFor(file *filetree.File, stamp filetree.Stamp) uint64 {
	// A time that is far ahead comes from a step of the clock. No change will get just that time again.
	switch age := c.age(stamp); {
	case !c.keepsTimes || age <= tickOf(stamp) && age > -time.Second:
		return unproven
	case age > c.settle && isClean(file):
		return settled
	default:
		return watched
	}
}

// age is the time since a file was changed, by the coarse clock from which files get their times. A step of that clock
// during the capture makes no file older.
func (c *capture) age(stamp filetree.Stamp) time.Duration {
	var now unix.Timespec
	if unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) != nil {
		return 0
	}
	return time.Duration(min(now.Nano(), c.started.UnixNano()+int64(time.Since(c.started))) - stamp.Ctime)
}

// isClean reports whether a file has no dirty page, so that no mapping can write to it without a fault. To sync the
// file instead could use up a write error that the pod's own fsync should get.
func isClean(file *filetree.File) bool {
	var pages unix.Cachestat_t
	return unix.Cachestat(uint(file.Fd()), &unix.CachestatRange{}, &pages, 0) == nil && pages.Dirty == 0
}
