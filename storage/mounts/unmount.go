package mounts

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/layout"
)

// DetachUnder unmounts a directory and all below it, busy or not.
func DetachUnder(dir string) error {
	all, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	errs := []error{err}
	for _, m := range slices.Backward(all) {
		if err := unix.Unmount(m.Mountpoint, unix.MNT_DETACH); err != nil {
			errs = append(errs, fmt.Errorf("unmount %s: %w", m.Mountpoint, err))
		}
	}
	return errors.Join(errs...)
}

// UnmountAll unmounts all but the root and the kernel's own filesystems. An ext4 filesystem that is busy is made
// read-only, which leaves it clean too.
func UnmountAll() error {
	all, err := mountinfo.GetMounts(nil)
	errs := []error{err}
	// Flush first: unmounting a network filesystem can hang for good.
	for _, path := range []string{layout.State, layout.Data} {
		if f, err := os.Open(path); err == nil {
			errs = append(errs, unix.Syncfs(int(f.Fd())), f.Close())
		}
	}
	for _, m := range unmountOrder(all) {
		err := unix.Unmount(m.Mountpoint, 0)
		if errors.Is(err, unix.EBUSY) && m.FSType == "ext4" {
			remountErr := unix.Mount("", m.Mountpoint, "", unix.MS_REMOUNT|unix.MS_RDONLY, "")
			errs = append(errs, fmt.Errorf("unmount %s: %w", m.Mountpoint, err), remountErr)
		}
	}
	return errors.Join(errs...)
}

// unmountOrder returns the mounts to take down at the end, the newest first.
func unmountOrder(all []*mountinfo.Info) []*mountinfo.Info {
	stays := map[string]bool{"/": true}
	for _, m := range Early() {
		stays[m.Path] = true
	}
	var order []*mountinfo.Info
	for _, m := range slices.Backward(all) {
		if !stays[m.Mountpoint] {
			order = append(order, m)
		}
	}
	return order
}
