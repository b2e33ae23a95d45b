// Package early is the main function of the programs that the kernel starts from an initramfs.
package early

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/console"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/kernel/efi"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/storage/mounts"
)

// readingTime is how long an error stays on the screen.
const readingTime = 30 * time.Second

// Main mounts the kernel's filesystems and calls run, which returns only if it fails. Then it says why, and restarts
// the machine.
func Main(run func(drivers *modules.Index) error) {
	if os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, "this program runs only as the first process of a Keelson machine")
		os.Exit(2)
	}
	drivers, err := prepare()
	if err == nil {
		err = run(drivers)
	}
	console.New(console.Kernel()...).Say(layout.ConsoleCannotStart + err.Error())
	time.Sleep(readingTime)
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART) // failing that, our exit panics the kernel, which restarts too
}

func prepare() (*modules.Index, error) {
	for _, m := range mounts.Early() {
		if err := m.Apply(); err != nil {
			return nil, err
		}
	}
	drivers, err := modules.Running(layout.Modules)
	if err == nil {
		err = drivers.Load("efivarfs")
	}
	if err != nil {
		return nil, err
	}
	if err := (mounts.Mount{Type: "efivarfs", Path: efi.Path, Flags: unix.MS_RDONLY}).Apply(); err != nil {
		return nil, fmt.Errorf("was this machine booted by UEFI? %w", err)
	}
	return drivers, nil
}
