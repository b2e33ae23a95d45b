package snapshot

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// heldFiles returns the files that paused processes have open for writing, or in a shared mapping. It does not tell
// filesystems apart: an inode too many only has its stamp compared.
func heldFiles(ctx context.Context, pids []int) (inodes, error) {
	var mu sync.Mutex
	held := inodes{}
	work, ctx := errgroup.WithContext(ctx)
	work.SetLimit(workers())
	for _, pid := range pids {
		work.Go(func() error {
			own := inodes{}
			if err := addProcess(ctx, own, pid); err != nil && !hasExited(err) {
				return fmt.Errorf("find the open files of process %d: %w", pid, err)
			}
			mu.Lock()
			defer mu.Unlock()
			held.addAll(own)
			return nil
		})
	}
	return held, work.Wait()
}

// heldNow is like heldFiles, for processes that run. It passes over other users', which no pause could examine either.
func heldNow(ctx context.Context, processes func() ([]int, error)) (inodes, error) {
	held := inodes{}
	pids, err := processes()
	if err != nil {
		return held, fmt.Errorf("list the processes: %w", err)
	}
	for _, pid := range pids {
		if err := addProcess(ctx, held, pid); err != nil && !hasExited(err) && !errors.Is(err, fs.ErrPermission) {
			return held, fmt.Errorf("find the open files of process %d: %w", pid, err)
		}
	}
	return held, nil
}

func allProcesses() ([]int, error) {
	all, err := procfs.AllProcs()
	pids := make([]int, len(all))
	for i, p := range all {
		pids[i] = p.PID
	}
	return pids, err
}

func workers() int { return min(runtime.GOMAXPROCS(0), 8) }

func hasExited(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) }

// addProcess asks the first thread that is alive. A main thread that has exited shows neither mappings nor files.
func addProcess(ctx context.Context, held inodes, pid int) error {
	tasks := "/proc/" + strconv.Itoa(pid) + "/task/"
	threads, err := os.ReadDir(tasks)
	if err != nil {
		return err
	}
	for _, thread := range threads {
		alive, err := addMappings(held, tasks+thread.Name()+"/maps")
		if err != nil && !hasExited(err) {
			return err
		}
		if alive {
			return addDescriptors(ctx, held, tasks+thread.Name()+"/fd")
		}
	}
	return nil
}

// addMappings also adds mappings that are read-only now, since they may not always have been.
func addMappings(held inodes, path string) (found bool, err error) {
	file, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	lines := bufio.NewReader(file)
	for {
		// A line is "ADDRESSES PERMISSIONS OFFSET DEVICE INODE PATH", and its path may be of any length.
		line, err := lines.ReadString('\n')
		if errors.Is(err, io.EOF) {
			return found, nil
		}
		if err != nil {
			return false, err
		}
		found = true
		fields := strings.SplitN(strings.TrimSpace(line), " ", 6)
		if len(fields) < 5 {
			return false, fmt.Errorf("%s has the line %.80q", path, line)
		}
		if !strings.HasSuffix(fields[1], "s") {
			continue
		}
		inode, err := strconv.ParseUint(fields[4], 10, 64)
		if err != nil {
			return false, fmt.Errorf("%s: %w", path, err)
		}
		held.add(inode)
	}
}

func addDescriptors(ctx context.Context, held inodes, path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	for ctx.Err() == nil {
		names, err := dir.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		for _, name := range names {
			if err := addDescriptor(held, int(dir.Fd()), name); err != nil && !hasExited(err) {
				return err
			}
		}
	}
	return ctx.Err()
}

func addDescriptor(held inodes, dir int, name string) error {
	// The link's own mode says how the file was opened.
	var link unix.Stat_t
	if err := unix.Fstatat(dir, name, &link, unix.AT_SYMLINK_NOFOLLOW); err != nil || link.Mode&unix.S_IWUSR == 0 {
		return err
	}
	// No server of NFS or FUSE is asked, since it may be paused too. Only such files fail here, and none is a volume's.
	var file unix.Statx_t
	err := unix.Statx(dir, name, unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_INO, &file)
	if errors.Is(err, unix.ENOMEM) {
		return err
	}
	if err == nil && file.Mode&unix.S_IFMT == unix.S_IFREG {
		held.add(file.Ino)
	}
	return nil
}
