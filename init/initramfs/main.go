// Initramfs is the first program that the kernel runs. It finds the disk that
// was booted, verifies the root that the kernel image names, and becomes that
// root's init. If it cannot, it says why and the machine restarts.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/init/early"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/kernel/watchdog"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/mounts"
	"github.com/keelson-os/keelson/storage/slot"
	"github.com/keelson-os/keelson/storage/verity"
)

const (
	newRoot = "/root"
	// diskTimeout allows for RAID controllers, which can take a minute to wake.
	diskTimeout = 3 * time.Minute
)

func main() {
	early.Main(func(drivers *modules.Index) error {
		// The first keeps the end of the kernel's log at a panic, and the second lets PID 1 add its trace to that.
		// A machine can boot without them.
		_ = drivers.Load("efi_pstore", "ttyprintk")
		trial := slot.LastTrial()
		slots, isTrial := candidates(slot.Selected(), trial.Slot)
		if !isTrial {
			return boot(drivers, nil, slots)
		}
		err := boot(drivers, startWatchdog(drivers), slots)
		unrecorded := trial.Fail("it could not start: " + err.Error())
		return errors.Join(err, unrecorded)
	})
}

// candidates returns the slots in which to look for the root. A trial must run the update or fail: the other slot
// may hold the same root, and starting that would approve a copy that was never read.
func candidates(selected, onTrial slot.Slot) (slots []slot.Slot, isTrial bool) {
	if selected == onTrial {
		return []slot.Slot{selected}, true
	}
	return []slot.Slot{selected, selected.Other()}, false
}

// startWatchdog makes the machine reset if an update hangs in its trial. PID 1 takes the watchdog over.
func startWatchdog(drivers *modules.Index) *watchdog.Watchdog {
	// The trial goes on without a watchdog if there is none. The first round's drivers reveal more devices.
	_ = drivers.Load(modules.Present()...)
	_ = drivers.Load(modules.Present()...)
	dog, err := watchdog.Start()
	if err != nil && drivers.Load(watchdog.Software) == nil {
		dog, _ = watchdog.Start()
	}
	return dog
}

// boot starts the first of the slots that holds the root. It returns only if it fails.
func boot(drivers *modules.Index, dog *watchdog.Watchdog, slots []slot.Slot) error {
	cmdline, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return err
	}
	root, err := verity.Named(string(cmdline))
	if err != nil {
		return err
	}
	if err := drivers.Load("dm_verity", "erofs"); err != nil {
		return err
	}
	booted, err := awaitDisk(drivers, dog)
	if err != nil {
		return err
	}
	if err := booted.RenumberConfigDrive(); err != nil {
		return err
	}
	booted, environment, err := systemDisk(drivers, dog, booted, root)
	if err != nil {
		return err
	}
	running, err := mountRoot(booted, root, slots)
	if err != nil {
		return err
	}
	if err := switchRoot(); err != nil {
		return err
	}
	dog.Leave()
	return unix.Exec(
		layout.Init,
		[]string{layout.Init},
		append(environment, disk.BootedVariable+"="+booted.Path, slot.BootedVariable+"="+string(running)),
	)
}

// awaitDisk loads drivers, which reveal more devices, until the disk is there.
func awaitDisk(drivers *modules.Index, dog *watchdog.Watchdog) (*disk.Disk, error) {
	var lastErr error
	var search disk.Search
	for range retry.PollFor(context.Background(), 50*time.Millisecond, diskTimeout) {
		dog.Feed()
		driversErr := drivers.Load(modules.Present()...)
		booted, err := disk.Booted()
		if errors.Is(err, disk.ErrUnnamed) {
			booted, err = search.Look()
		}
		if err != nil && !errors.Is(err, disk.ErrNotFound) {
			return nil, err
		}
		if err == nil {
			_, err = os.Stat(lastPartition(booted)) // the partitions appear after the disk
		}
		if err == nil {
			return booted, nil
		}
		lastErr = errors.Join(err, driversErr)
	}
	return nil, lastErr
}

func mountRoot(booted *disk.Disk, root verity.Root, slots []slot.Slot) (slot.Slot, error) {
	for _, s := range slots {
		f, err := os.Open(booted.Partition(s.Partition()))
		if err != nil {
			return s, err
		}
		held := root.HeldBy(f)
		f.Close()
		if !held {
			continue
		}
		device, err := root.Open("keelson-root", f.Name())
		if err != nil {
			return s, err
		}
		if err := verity.Check(device); err != nil {
			return s, fmt.Errorf("%s: %w", f.Name(), err)
		}
		return s, os.NewSyscallError("mount the root", unix.Mount(device, newRoot, "erofs", unix.MS_RDONLY, ""))
	}
	return "", fmt.Errorf("the root does not match its hash in any slot of %s", booted.Path)
}

func switchRoot() error {
	for _, m := range mounts.Early() {
		if err := unix.Mount(m.Path, newRoot+m.Path, "", unix.MS_MOVE, ""); err != nil {
			return fmt.Errorf("move %s to the root: %w", m.Path, err)
		}
	}
	// The initramfs cannot be unmounted, so its memory is freed by emptying it.
	for _, path := range []string{"/usr", "/kernel", "/init"} {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	if err := os.Chdir(newRoot); err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return err
	}
	if err := unix.Chroot("."); err != nil {
		return err
	}
	return os.Chdir("/")
}
