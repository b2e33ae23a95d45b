package esp

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/process"
)

// A Partition is the EFI system partition of a running machine. It is mounted only while it is used, so that a power
// cut rarely finds it in the middle of a change.
type Partition struct {
	Device string
	Reaper *process.Reaper
	// Copies is set if the partition is inside a mirror, where firmware does not see it.
	Copies Copies

	isCopy bool
	mu     sync.Mutex
}

// Read mounts the partition read-only, and calls use with its directory.
func (p *Partition) Read(use func(dir string) error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.mount(unix.MS_RDONLY); err != nil {
		return err
	}
	useErr := use(p.mountPoint())
	unmountErr := unix.Unmount(p.mountPoint(), unix.MNT_DETACH)
	return errors.Join(useErr, unmountErr)
}

// Write mounts the partition, calls use with its directory, and returns once the changes are on the disk.
// FAT has no journal, so it first repairs what a power cut may have left.
func (p *Partition) Write(ctx context.Context, use func(dir string) error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.repair(ctx); err != nil {
		return err
	}
	if err := p.mount(0); err != nil {
		return err
	}
	useErr := removeSalvagedFiles(p.mountPoint())
	if useErr == nil {
		useErr = use(p.mountPoint())
	}
	flushErr := p.flush()
	unmountErr := unix.Unmount(p.mountPoint(), unix.MNT_DETACH)
	copyErr := p.mendCopies(ctx)
	return errors.Join(useErr, flushErr, unmountErr, copyErr)
}

// repair runs to its end even if ctx ends first.
func (p *Partition) repair(ctx context.Context) error {
	const repaired = 1
	_, err := p.Reaper.Run(context.WithoutCancel(ctx), nil, "fsck.fat", "-a", p.Device)
	if exit, ok := errors.AsType[process.ExitError](err); ok && exit.ExitStatus() == repaired {
		return nil
	}
	return err
}

// removeSalvagedFiles removes the files that fsck.fat makes of lost clusters, which would fill the partition.
func removeSalvagedFiles(dir string) error {
	salvaged, err := filepath.Glob(filepath.Join(dir, "FSCK*.REC"))
	if err != nil {
		return err
	}
	for _, file := range salvaged {
		if err := os.Remove(file); err != nil {
			return err
		}
	}
	return nil
}

func (p *Partition) mount(flags uintptr) error {
	if err := os.MkdirAll(p.mountPoint(), 0o700); err != nil {
		return err
	}
	flags |= unix.MS_NOEXEC | unix.MS_NODEV | unix.MS_NOATIME
	if err := unix.Mount(p.Device, p.mountPoint(), "vfat", flags, "umask=077"); err != nil {
		return fmt.Errorf("mount the EFI system partition %s: %w", p.Device, err)
	}
	return nil
}

// flush syncs the filesystem and then the device, since syncing a FAT filesystem does not empty the disk's cache.
func (p *Partition) flush() error {
	dir, err := os.Open(p.mountPoint())
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Syncfs(int(dir.Fd())); err != nil {
		return err
	}
	device, err := os.Open(p.Device)
	if err != nil {
		return err
	}
	defer device.Close()
	return device.Sync()
}

// Replace gives a file new content. Wherever the power is cut, firmware finds the old content or the new.
//
// A rename would not do: FAT may free the old content before the name leads to the new. An exchange frees nothing.
// If only one of its two entries is written, the names share their content, and fsck.fat then truncates the one that
// it meets second. So the spare lies in a directory that comes after EFI.
func (p *Partition) Replace(ctx context.Context, name string, data []byte) error {
	return p.Write(ctx, func(dir string) error {
		spare, path := filepath.Join(dir, "loader", "SPARE.TMP"), filepath.Join(dir, name)
		if err := os.WriteFile(spare, data, 0o600); err != nil {
			return err
		}
		if err := p.flush(); err != nil {
			return err
		}
		return swapIn(spare, path, p.flush)
	})
}

// swapIn gives a file the content of a spare that is on the disk, and frees the old content only once that is too.
func swapIn(spare, path string, flush func() error) error {
	if err := atomicfile.Exchange(spare, path); err != nil {
		return err
	}
	if err := flush(); err != nil {
		return err
	}
	return os.Remove(spare)
}
