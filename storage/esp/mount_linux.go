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
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/process"
)

// A Partition is that of a running machine. It is mounted only while it is used, so a power cut finds it at rest.
type Partition struct {
	Device string
	Reaper *process.Reaper
	mu     sync.Mutex
}

// Read calls use with the folder in which the partition is mounted.
func (p *Partition) Read(use func(dir string) error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.mounted(unix.MS_RDONLY, use)
}

// Write is Read for making changes. FAT has no journal, so what a power cut has left is mended first.
func (p *Partition) Write(ctx context.Context, use func(dir string) error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, err := p.Reaper.Run(context.WithoutCancel(ctx), nil, "fsck.fat", "-a", p.Device)
	if exit, ok := errors.AsType[process.ExitError](
		err,
	); err != nil &&
		(!ok || exit.ExitStatus() != 1) { // 1 is for a repair
		return err
	}
	return p.mounted(0, func(dir string) error {
		salvaged, err := filepath.Glob(filepath.Join(dir, "FSCK*.REC"))
		if err != nil {
			return err
		}
		for _, file := range salvaged {
			if err := os.Remove(file); err != nil {
				return err
			}
		}
		return use(dir)
	})
}

func (p *Partition) mounted(flags uintptr, use func(dir string) error) error {
	if err := os.MkdirAll(layout.ESPMount, 0o700); err != nil {
		return err
	}
	if err := unix.Mount(
		p.Device,
		layout.ESPMount,
		"vfat",
		flags|unix.MS_NOEXEC|unix.MS_NODEV|unix.MS_NOATIME,
		"umask=077",
	); err != nil {
		return fmt.Errorf("mount the EFI system partition %s: %w", p.Device, err)
	}
	errs := []error{use(layout.ESPMount)}
	if flags == 0 {
		errs = append(errs, p.flush())
	}
	errs = append(errs, unix.Unmount(layout.ESPMount, unix.MNT_DETACH))
	return errors.Join(errs...)
}

// flush also empties the disk's cache, which syncing a FAT filesystem does not.
func (p *Partition) flush() error {
	dir, err := os.Open(layout.ESPMount)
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
		if err := atomicfile.Exchange(spare, path); err != nil {
			return err
		}
		if err := p.flush(); err != nil {
			return err
		}
		return os.Remove(spare)
	})
}
