// Package udev runs Debian's udev for the kubelet and for storage drivers. They find block devices by the links under
// /dev/disk, and learn what is on them from /run/udev.
//
// The node itself relies on none of that. The image has only the rules for block devices, so udev loads no module and
// renames no NIC. It starts once the system disk is partitioned and mounted, and nothing waits for it.
package udev

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/kernel/modules"
)

const name = "udev"

// Running says that udev handles the kernel's events.
type Running struct{}

// Udev is what the service needs.
type Udev struct {
	Reaper  *process.Reaper
	Logs    *logs.Store
	Drivers *graph.Value[*modules.Index]
	// Mounted says that the node's filesystems are in place.
	Mounted graph.Key
	Running *graph.Value[Running]
}

// Service returns the service "udev".
func (u Udev) Service() graph.Service {
	return graph.Service{
		Name:        name,
		Description: "Describes block devices to pods, in /dev/disk and /run/udev",
		Reason:      reason.VolumeHelperFailed,
		Needs:       graph.Keys(u.Drivers, u.Mounted),
		Provides:    graph.Keys(u.Running),
		Run:         u.run,
	}
}

func (u Udev) run(ctx context.Context) error {
	// While this socket is there, a program that makes a mapping waits for udev to handle it.
	defer os.RemoveAll(layout.Udev + "/control")
	daemon := process.Daemon{
		Spec: process.Spec{
			Path:   layout.Bin + "/udevadm", // it is the daemon when it has that name
			Args:   []string{"systemd-udevd", "--resolve-names=never"},
			Cgroup: name,
			Env:    []string{"SYSTEMD_LOG_TARGET=console"},
		},
		Log:      name,
		Notifies: true,
	}
	return daemon.Run(ctx, u.Reaper, u.Logs, func(ctx context.Context, pid int) error {
		graph.RunsAs(ctx, pid)
		if err := announce("/sys/class/block"); err != nil {
			return err
		}
		u.Running.Provide(ctx, Running{})
		return nil
	})
}

// announce has the kernel repeat the event for each device that it added before udev ran. A disk's name sorts before
// those of its partitions, which take over its properties.
func announce(class string) error {
	files, _ := filepath.Glob(filepath.Join(class, "*", "uevent")) // the pattern is valid
	var errs []error
	for _, file := range files {
		err := os.WriteFile(file, []byte("add"), 0)
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENODEV) { // it has gone meanwhile
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
