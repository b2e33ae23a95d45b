// Package snapshot captures directories as they are at one instant, while pods write to them, and stores them in packs.
//
// # Passes
//
// A capture keeps a table with a record for each file: its entry, its stamp, and for each of its pieces a quick hash. A
// pass compares the directory with the table, and notes the differences. Live passes store what has changed, until
// little is left. The last pass runs while the pods are paused. It copies changed ranges to a local spool, and they are
// stored after the pods have been resumed. The table is then the snapshot, and is kept for the next capture.
//
// # Why the result is right
//
// What a live pass reads may be torn, and nothing depends on it being whole. The result is right if the last pass reads
// each file again, unless it has proof that the file is as it was when its record was read. To read again is to compare
// hashes, so it does not rely on times. There are two proofs.
//
// The first is silence. The kernel reports changes (fanotify) from before the first read, by inode, so that hard links
// and renamed directories hide nothing. It does not report writes through a mapping or by AIO. But those need a file
// that is open for writing, and that file has either been closed since, which is reported once the last mapping and the
// last request are gone, or a paused process still holds it, which /proc shows. So a file is unchanged if it has had no
// event since it was read, and no paused process holds it. The last pass does not look at such files, which is why its
// time does not grow with their number. If events were lost, this proof is void for all that was read before.
//
// The second is an equal stamp, for a record that is settled: one whose file cannot change without a new ctime. That is
// not true of every file. A change in the same tick of the clock gets the same time. A write sets the time before it
// moves its data. A mapped page moves the time only when it goes from clean to dirty. So a record is settled only if:
//
//   - just before the file was read, it had no dirty page, and had not changed for 30 seconds; or
//   - the first proof held for it during a pause, and its ctime was of an earlier tick when it was read.
//
// The second proof spares a database's idle files although they are open, and it alone lasts from one capture to the
// next. It does not outlast a boot, since a power cut can keep a time and lose the data. Stamps are only compared for
// equality, so a step of the clock does no harm. The proof assumes that a direct write or a page fault ends within 30
// seconds. A buffered write may take any time: it leaves dirty pages, and the event at its end overrules the stamp.
//
// Nothing tells which pages of a file were written, so the pause reads all of an open file that has neither proof. If
// large ones have only just come to rest, the capture waits out the 30 seconds, and settles them before it pauses.
//
// Writes by AIO that are in flight when the pause begins may be captured or not. The pod has not seen them complete, so
// a power cut could do the same. If a process that is not paused is seen to change a volume, the capture fails.
//
// # Where less is known
//
// Both proofs are used only on ext4 and XFS. Elsewhere, as on tmpfs, the last pass reads everything.
//
// In a user namespace the kernel reports only on directories that it was told of. A file could be linked into a new
// directory and changed there unseen, so after a directory is made, the next two passes compare all stamps. A file can
// also stay open under a name whose directory was removed before any pass saw it. So the kernel is told of each file
// that /proc showed as held at the start, or whose ctime has moved since, as it does when a name is removed. Where the
// kernel reports nothing, every pass compares all stamps.
//
// Silence proves too much where /proc does not show a file that is written without events. That is so for one behind a
// loop device, and may be for one that is mapped through an overlay which a pod has mounted on its volume.
package snapshot

import (
	"context"
	"time"

	"github.com/keelson-os/keelson/storage/packs"
)

// A Volume is a directory to capture.
type Volume struct {
	Dir string
	// StateDir is for the table and for scratch files. It is made if need be, and must lie outside Dir. All that it
	// holds is a cache, and two captures must not use it at once.
	StateDir string
	// Throwaway says that Writer's packs will not be used again. The table in StateDir is then left alone.
	Throwaway bool
	// Writer is for the caller to close.
	Writer *packs.Writer
	// KeepFree is how many bytes of StateDir's filesystem the scratch files must leave free, once they take more than
	// 16 MiB. Zero means 9%, which by default is more than is free when pods are evicted or deleted volumes erased.
	KeepFree int64
}

// A Pauser stops all processes that may write to the volumes.
type Pauser interface {
	// Pause returns once none of them runs, in user space or in a system call. After an error, none is left paused.
	Pause(ctx context.Context) (Paused, error)
}

// Paused is a pause that is in force.
type Paused struct {
	// PIDs are all the paused processes, as /proc numbers them.
	PIDs []int
	// Deadline, unless it is zero, is when the pause ends by itself.
	Deadline time.Time
	// Resume is called once. It fails if the pause did not hold throughout.
	Resume func() error
}

// Progress says how far the capture of one volume is. Its numbers only grow.
type Progress struct {
	// Volume is an index into the volumes.
	Volume int
	// Files is how many files of any kind have been found. Bytes is how much has been read, some of it more than once.
	Files, Bytes int64
}

// A Result is what has come of one volume.
type Result struct {
	packs.Snapshot
	// Time is the instant that the snapshot shows.
	Time time.Time
	// Files counts the entries of any kind, other than the root. Bytes is their data, without holes.
	Files, Bytes int64
	// Paused is for how long the pods were paused, in all.
	Paused time.Duration
	// Blind says why the kernel did not report changes, if it did not. A pause then looks at every file.
	Blind error
	// Err says why the volume was not captured. No other fields but Paused and Blind are then set.
	Err error
}
