//go:build !harness

package main

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/keelson-os/keelson/kernel/sysctl"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/services/clock"
	"github.com/keelson-os/keelson/services/console"
	"github.com/keelson-os/keelson/services/devices"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/logs"
	"github.com/keelson-os/keelson/services/process"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/mounts"
	"github.com/keelson-os/keelson/storage/volume"
)

func bootedDisk() *disk.Disk { return &disk.Disk{Path: os.Getenv(disk.BootedVariable)} }

func newMachine() (machine, error) {
	// The initramfs sets this. Without it we are in somebody's container, whose host is not ours to set up.
	if bootedDisk().Path == "" {
		return machine{}, errors.New("this program must be started by Keelson's initramfs")
	}
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	reaper := process.NewReaper(layout.Cgroups + layout.SystemCgroup)
	return machine{
		reaper: reaper, console: console.New(console.Kernel()...), bootID: strings.TrimSpace(string(bootID)),
		linkType: "device", clock: clock.System{}, seed: identity.Media(reaper, bootedDisk().Partition(disk.ESP)), runsPods: true,
	}, err
}

func (n node) hardwareServices(h hardware) []graph.Service {
	ephemeral := graph.NewValue[mounts.Ephemeral]("ephemeral storage")
	partitioned := graph.NewValue[*disk.Disk]("the partitions")
	state := volume.Volume{Name: "state", Partition: disk.State, MountPoint: layout.State, Reaper: n.reaper}
	data := volume.Volume{Name: "data", Partition: disk.Data, MountPoint: layout.Data, Reaper: n.reaper, Quotas: true,
		Links: map[string]string{"run": "/run", "lock": "/run/lock"}}
	return []graph.Service{
		logs.Kernel(n.logs),
		mounts.Service(slices.Concat(mounts.Scratch(), mounts.Interfaces()), prepareKernel, ephemeral),
		devices.Service(ephemeral, h.devices),
		n.power.Button(h.devices),
		bootedDisk().Service(h.devices, partitioned),
		state.Service(h.devices, partitioned, h.state),
		data.Service(h.devices, partitioned, h.data),
	}
}

// prepareKernel sets what every process on the node inherits.
func prepareKernel() error {
	errs := []error{
		mounts.DelegateCgroups(),
		syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1 << 20, Max: 1 << 20}),
		sysctl.Set(map[string]string{
			"fs.inotify.max_user_instances": "8192", "fs.inotify.max_user_watches": "524288",
			"fs.protected_hardlinks": "1", "fs.protected_symlinks": "1",
			"kernel.kptr_restrict": "1", "kernel.pid_max": "4194304", "vm.max_map_count": "262144",
		}),
	}
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		if err := os.Symlink("/proc/self/fd"+target, "/dev/"+name); !errors.Is(err, fs.ErrExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}
