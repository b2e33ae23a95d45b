package snapshot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/storage/filetree"
)

// A reach is what the kernel reports on.
type reach int

const (
	nothing reach = iota
	eachDirectory
	wholeFilesystem
)

const (
	nameEvents = unix.FAN_CREATE | unix.FAN_DELETE | unix.FAN_MOVE
	fileEvents = unix.FAN_MODIFY | unix.FAN_ATTRIB | unix.FAN_CLOSE_WRITE
	allEvents  = nameEvents | fileEvents | unix.FAN_ONDIR

	// These are the types of file handle that ext4 and XFS give. Each starts with the inode's number.
	handleInode32 = 0x01 // FILEID_INO32_GEN
	handleInode64 = 0x81 // the same with XFS_FILEID_TYPE_64FLAG

	// The sizes of struct fanotify_event_metadata, and of struct fanotify_event_info_fid up to the handle's bytes.
	eventHeader, infoHeader = 24, 20
)

// A watcher collects the kernel's reports of changes. It never fails: without reports, it says that events were lost.
type watcher struct {
	fd      int
	file    *os.File
	stopped chan struct{}

	mu    sync.Mutex
	reach reach
	// failure is why the kernel refused to report.
	failure error
	// dirs has the volume's directories, since a report on the whole filesystem has other pods' names too.
	dirs    inodes
	pending *changes
	buffer  []byte
}

// watch watches the volume in dir, with the greatest reach up to most that the kernel allows.
func watch(dir string, most reach) *watcher {
	w := &watcher{dirs: inodes{}, pending: newChanges()}
	if most == nothing {
		return w
	}
	const flags = unix.FAN_CLASS_NOTIF | unix.FAN_CLOEXEC | unix.FAN_NONBLOCK | unix.FAN_REPORT_DFID_NAME_TARGET
	fd, err := unix.FanotifyInit(flags, unix.O_RDONLY)
	if err != nil {
		w.failure = fmt.Errorf("start fanotify: %w", err)
		return w
	}
	w.fd, w.file, w.reach = fd, os.NewFile(uintptr(fd), "fanotify"), eachDirectory
	w.buffer, w.stopped = make([]byte, 64<<10), make(chan struct{})
	const whole = unix.FAN_MARK_ADD | unix.FAN_MARK_FILESYSTEM
	if most == wholeFilesystem && unix.FanotifyMark(fd, whole, allEvents, unix.AT_FDCWD, dir) == nil {
		w.reach = wholeFilesystem
	}
	go w.follow()
	return w
}

func (w *watcher) close() {
	if w.file != nil {
		w.file.Close()
		<-w.stopped
	}
}

// follow keeps the kernel's queue from overflowing, until the watcher is closed.
func (w *watcher) follow() {
	defer close(w.stopped)
	conn, err := w.file.SyscallConn()
	for err == nil {
		err = conn.Read(func(uintptr) bool {
			w.mu.Lock()
			defer w.mu.Unlock()
			return w.drain()
		})
		time.Sleep(5 * time.Millisecond) // The kernel merges events that wait, so a busy file costs little.
	}
}

func (w *watcher) blind() bool   { return w.hasReach(nothing) }
func (w *watcher) partial() bool { return w.hasReach(eachDirectory) }

func (w *watcher) hasReach(r reach) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.reach == r
}

// whyBlind returns nil unless the kernel has refused something.
func (w *watcher) whyBlind() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failure
}

// enter must be called for a directory before anything is learnt of it. A file that is entered is reported on under
// whatever name it is open.
func (w *watcher) enter(item *filetree.Item) {
	w.mu.Lock()
	defer w.mu.Unlock()
	events := uint64(fileEvents)
	if item.Kind == filetree.Directory {
		w.dirs.add(item.Stamp.Inode)
		events = allEvents | unix.FAN_EVENT_ON_CHILD
	}
	if w.reach != eachDirectory {
		return
	}
	err := unix.FanotifyMark(w.fd, unix.FAN_MARK_ADD, events, unix.AT_FDCWD, item.ProcPath())
	if errors.Is(err, unix.ENOSPC) {
		err = errors.New("the host's sysctl fs.fanotify.max_user_marks allows no more")
	}
	if err != nil {
		w.reach, w.failure = nothing, fmt.Errorf("watch %s with fanotify: %w", filetree.Quote(item.Path), err)
	}
}

// take returns all that has happened since the last call.
func (w *watcher) take() *changes {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.file != nil {
		w.drain()
	}
	taken := w.pending
	taken.lost = taken.lost || w.reach == nothing
	w.pending = newChanges()
	return taken
}

// drain reads all events that were in the queue when it was called, and reports whether there were any.
func (w *watcher) drain() (found bool) {
	// Others may fill the queue as fast as it is read. The kernel counts at least each event's header here.
	queued, err := unix.IoctlGetUint32(w.fd, unix.TIOCINQ) // FIONREAD
	for left := int(queued) / eventHeader; left > 0 && err == nil; {
		var n int
		if n, err = unix.Read(w.fd, w.buffer); err == nil {
			left -= w.parse(w.buffer[:n])
		} else if errors.Is(err, unix.EINTR) {
			err = nil
		}
	}
	if err != nil && !errors.Is(err, unix.EAGAIN) {
		w.reach, w.failure = nothing, fmt.Errorf("read from fanotify: %w", err)
	}
	return queued > 0
}

// parse notes whole events, and returns their number.
func (w *watcher) parse(events []byte) (count int) {
	for ; len(events) >= eventHeader; count++ {
		size, mask := binary.NativeEndian.Uint32(events), binary.NativeEndian.Uint64(events[8:])
		infos := events[binary.NativeEndian.Uint16(events[6:]):size]
		events = events[size:]
		if mask&unix.FAN_Q_OVERFLOW != 0 || len(infos) == 0 {
			w.pending.lost = true
		}
		if mask&unix.FAN_ONDIR != 0 && mask&(unix.FAN_CREATE|unix.FAN_MOVED_TO) != 0 && w.reach == eachDirectory {
			w.pending.unwatched = true
		}
		for len(infos) >= infoHeader {
			size := binary.NativeEndian.Uint16(infos[2:])
			w.note(mask, infos[:size])
			infos = infos[size:]
		}
	}
	return count
}

// note takes one part of an event: the file that it is about, or a directory and a name.
func (w *watcher) note(mask uint64, info []byte) {
	handle, name := info[infoHeader:], info[infoHeader+binary.NativeEndian.Uint32(info[12:]):]
	var inode uint64
	switch binary.NativeEndian.Uint32(info[16:]) {
	case handleInode32:
		inode = uint64(binary.NativeEndian.Uint32(handle))
	case handleInode64:
		inode = binary.NativeEndian.Uint64(handle)
	default:
		w.pending.lost = true
		return
	}
	name, _, _ = bytes.Cut(name, []byte{0})
	switch {
	case info[0] == unix.FAN_EVENT_INFO_TYPE_FID:
		w.pending.touch(inode, mask&unix.FAN_MODIFY != 0)
	case !w.dirs.has(inode):
	case string(name) == ".":
		w.pending.touch(inode, false)
	case mask&nameEvents != 0:
		w.pending.name(inode, string(name))
	}
}
