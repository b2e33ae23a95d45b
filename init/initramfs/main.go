// Initramfs is the first program that the kernel runs. It finds the disk that
// was booted, verifies the root that the kernel image names, and becomes that
// root's init. If it cannot, it says why and the machine restarts.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/services/console"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/mounts"
	"github.com/keelson-os/keelson/storage/verity"
)

const (
	newRoot = "/root"
	// diskTimeout allows for RAID controllers, which can take a minute to wake.
	diskTimeout = 3 * time.Minute
	// readingTime is how long an error stays on the screen.
	readingTime = 30 * time.Second
)

func main() {
	if os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, "this program runs only as the first process of a Keelson machine")
		os.Exit(2)
	}
	err := boot()
	console.New(console.Kernel()...).Say("cannot start: " + err.Error())
	time.Sleep(readingTime)
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART) // failing that, our exit panics the kernel, which restarts too
}

// boot returns only if it fails.
func boot() error {
	for _, m := range mounts.Early() {
		if err := m.Apply(); err != nil {
			return err
		}
	}
	root, err := wantedRoot()
	if err != nil {
		return err
	}
	drivers, err := modules.Running(layout.Modules)
	if err != nil {
		return err
	}
	if err := drivers.Load("efivarfs", "dm_verity", "erofs"); err != nil {
		return err
	}
	if err := (mounts.Mount{Type: "efivarfs", Path: "/sys/firmware/efi/efivars", Flags: unix.MS_RDONLY}).Apply(); err != nil {
		return fmt.Errorf("was this machine booted by UEFI? %w", err)
	}
	booted, err := awaitDisk(drivers)
	if err != nil {
		return err
	}
	if err := mountRoot(booted, root); err != nil {
		return err
	}
	if err := switchRoot(); err != nil {
		return err
	}
	return unix.Exec(layout.Init, []string{layout.Init}, []string{disk.BootedVariable + "=" + booted.Path})
}

func wantedRoot() (verity.Root, error) {
	cmdline, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return verity.Root{}, err
	}
	for parameter := range strings.FieldsSeq(string(cmdline)) {
		if text, ok := strings.CutPrefix(parameter, layout.RootHashParameter+"="); ok {
			return verity.ParseRoot(text)
		}
	}
	return verity.Root{}, errors.New("the kernel's command line has no " + layout.RootHashParameter)
}

// awaitDisk loads drivers, which reveal more devices, until the disk is there.
func awaitDisk(drivers *modules.Index) (*disk.Disk, error) {
	for deadline := time.Now().Add(diskTimeout); ; time.Sleep(50 * time.Millisecond) {
		failures := drivers.Load(modules.Present()...)
		booted, err := disk.Booted()
		if err == nil {
			if _, err = os.Stat(booted.Partition(disk.SlotB)); err == nil {
				return booted, nil
			}
		} else if !errors.Is(err, disk.ErrNotFound) {
			return nil, err
		}
		if time.Now().After(deadline) {
			return nil, errors.Join(err, failures)
		}
	}
}

func mountRoot(booted *disk.Disk, root verity.Root) error {
	for _, number := range []int{disk.SlotA, disk.SlotB} {
		slot, err := os.Open(booted.Partition(number))
		if err != nil {
			return err
		}
		held := root.HeldBy(slot)
		slot.Close()
		if !held {
			continue
		}
		device, err := root.Open("keelson-root", slot.Name())
		if err != nil {
			return err
		}
		if err := verity.Check(device); err != nil {
			return fmt.Errorf("%s: %w", slot.Name(), err)
		}
		return os.NewSyscallError("mount the root", unix.Mount(device, newRoot, "erofs", unix.MS_RDONLY, ""))
	}
	return fmt.Errorf("the root does not match its hash in either slot of %s", booted.Path)
}

func switchRoot() error {
	for _, m := range mounts.Early() {
		if err := unix.Mount(m.Path, newRoot+m.Path, "", unix.MS_MOVE, ""); err != nil {
			return fmt.Errorf("move %s to the root: %w", m.Path, err)
		}
	}
	// The initramfs cannot be unmounted, so its memory is freed by emptying it.
	return errors.Join(os.RemoveAll("/usr"), os.Remove("/init"),
		os.Chdir(newRoot), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.Chdir("/"))
}
