// Package trim tells disks which blocks of the node's filesystems are unused. An SSD then wears less and stays fast,
// and a thin virtual disk gives its space back.
//
// It trims now and then, and does not mount with "discard", which would slow etcd's writes on some disks.
package trim

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/retry"
)

// Name is the name of the service.
const Name = "trim"

const (
	every = 7 * 24 * time.Hour
	// The first round of a boot waits for the node to settle, and for a random time more, so that controllers which
	// started together do not all trim at once. Counting from the boot needs neither a stored date nor a right clock.
	settle, spread = 30 * time.Minute, time.Hour
	// slice is how much of a filesystem one call covers. Its blocks cannot be allocated meanwhile.
	slice = 1 << 30
	// leastExtent leaves out the gaps that are too small to be of use to a disk.
	leastExtent = 64 << 10
)

// A filesystem is one that is open for trimming.
type filesystem interface {
	size() (uint64, error)
	// trim returns how many bytes of that range it has discarded.
	trim(start, length uint64) (uint64, error)
	Close() error
}

type trimmer struct {
	mounts func() ([]*mountinfo.Info, error)
	open   func(path string) (filesystem, error)
	// ranBefore says that the service has been started before in this boot.
	ranBefore atomic.Bool
}

// Service returns the service "trim". A restart of it trims at once.
//
// It never fails, since a node that cannot trim is fit to run pods. Its detail is a warning for the node's status.
func Service(data graph.Key, enabled *graph.Value[bool]) graph.Service {
	t := &trimmer{
		mounts: func() ([]*mountinfo.Info, error) { return mountinfo.GetMounts(nil) },
		open: func(path string) (filesystem, error) {
			dir, err := os.Open(path)
			return directory{dir}, err
		},
	}
	return t.service(data, enabled)
}

func (t *trimmer) service(data graph.Key, enabled *graph.Value[bool]) graph.Service {
	return graph.Service{
		Name:        Name,
		Description: "Tells SSDs and thin disks each week which blocks are unused",
		Needs:       graph.Keys(data, enabled),
		Run: func(ctx context.Context) error {
			graph.Ready(ctx)
			isRestart := t.ranBefore.Swap(true)
			if enabled.Get(ctx) && (isRestart || retry.Sleep(ctx, settle+rand.N(spread))) {
				t.run(ctx)
			}
			return nil
		},
	}
}

func (t *trimmer) run(ctx context.Context) {
	for range retry.Poll(ctx, every) {
		graph.Describe(ctx, strings.Join(t.round(ctx), "; "))
	}
}

// round trims each filesystem, whatever becomes of the others.
func (t *trimmer) round(ctx context.Context) (failures []string) {
	all, err := t.mounts()
	if err != nil {
		return []string{"cannot list the filesystems to trim: " + err.Error()}
	}
	for _, m := range all {
		if !isOwn(m) {
			continue
		}
		trimmed, err := t.trimAll(ctx, m.Mountpoint)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, unix.EOPNOTSUPP):
			graph.Log(ctx).Info("the disk of " + m.Mountpoint + " cannot be trimmed")
		case err != nil:
			failure := fmt.Sprintf("cannot trim %s: %v", m.Mountpoint, err)
			graph.Log(ctx).Warn(failure)
			failures = append(failures, failure)
		default:
			graph.Log(ctx).Info(fmt.Sprintf("trimmed %d MiB of %s", trimmed>>20, m.Mountpoint))
		}
	}
	return failures
}

// isOwn leaves out pods' volumes, further mounts of the same filesystems, and one that an error has made read-only,
// whose record of free blocks cannot be trusted.
func isOwn(m *mountinfo.Info) bool {
	inPlace := m.Mountpoint == layout.State || m.Mountpoint == layout.Data ||
		filepath.Dir(m.Mountpoint) == layout.FurtherDisks
	writable := strings.HasPrefix(m.VFSOptions, "rw") && !strings.Contains(m.VFSOptions, "emergency_ro")
	return inPlace && writable && strings.HasPrefix(m.Source, "/dev/mapper/keelson-")
}

// trimAll rests after each slice four times as long as that took, so the disk is mostly free for its other work.
func (t *trimmer) trimAll(ctx context.Context, path string) (total uint64, err error) {
	fs, err := t.open(path)
	if err != nil {
		return 0, err
	}
	defer fs.Close()
	size, err := fs.size()
	if err != nil {
		return 0, err
	}
	for start := uint64(0); start < size; start += slice {
		length := uint64(slice)
		if start+slice >= size { // the size lacks the filesystem's own blocks, so its end lies further on
			length = math.MaxUint64 - start
		}
		began := time.Now()
		trimmed, err := fs.trim(start, length)
		if err != nil {
			return total, err
		}
		total += trimmed
		if !retry.Sleep(ctx, 4*time.Since(began)) {
			return total, ctx.Err()
		}
	}
	return total, nil
}

// A directory is the top of a mounted filesystem.
type directory struct{ *os.File }

func (d directory) size() (uint64, error) {
	var stat unix.Statfs_t
	err := unix.Fstatfs(int(d.Fd()), &stat)
	return stat.Blocks * uint64(stat.Bsize), err
}

func (d directory) trim(start, length uint64) (uint64, error) {
	const fitrim = 0xc0185879 // _IOWR('X', 121, struct fstrim_range)
	span := struct{ start, length, least uint64 }{start, length, leastExtent}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, d.Fd(), fitrim, uintptr(unsafe.Pointer(&span))); errno != 0 {
		return 0, errno
	}
	return span.length, nil
}
