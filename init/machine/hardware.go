package machine

import (
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/keelson-os/keelson/base/console"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/kernel/efi"
	"github.com/keelson-os/keelson/kernel/hotplug"
	"github.com/keelson-os/keelson/kernel/sysctl"
	"github.com/keelson-os/keelson/services/node/bootkeys"
	"github.com/keelson-os/keelson/services/node/clock"
	"github.com/keelson-os/keelson/services/node/diskkeys"
	"github.com/keelson-os/keelson/services/node/disks"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/mirrored"
	"github.com/keelson-os/keelson/services/node/platform"
	"github.com/keelson-os/keelson/services/node/power"
	"github.com/keelson-os/keelson/services/node/update"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/esp"
	"github.com/keelson-os/keelson/storage/keyring"
	"github.com/keelson-os/keelson/storage/luks"
	"github.com/keelson-os/keelson/storage/mounts"
	"github.com/keelson-os/keelson/storage/slot"
	"github.com/keelson-os/keelson/storage/smart"
	"github.com/keelson-os/keelson/storage/tpm"
	"github.com/keelson-os/keelson/storage/volume"
)

// onHardware returns a machine with a kernel and disks of its own.
func onHardware() (Machine, error) {
	booted := &disk.Disk{Path: os.Getenv(disk.BootedVariable)}
	// The initramfs sets this. Without it we are in somebody's container, whose host is not ours to set up.
	if booted.Path == "" {
		return Machine{}, errors.New("this program must be started by Keelson's initramfs")
	}
	bootID, err := os.ReadFile(layout.BootID)
	if err != nil {
		return Machine{}, err
	}
	reaper := process.NewReaper(layout.Cgroups + layout.SystemCgroup)
	boot := &esp.Partition{Device: booted.Partition(disk.ESP), Reaper: reaper}
	mirror := mirrored.Booted(boot)
	if mirror != nil {
		booted.Refusal = mirror.Refusal
	}
	keys := keyring.New(
		luks.Header{Device: booted.Partition(disk.State), Run: reaper.Run},
		tpm.System,
		efi.SecureBoot(),
	)
	keys.Journal, keys.BootLog = layout.Passphrases, layout.BootLog
	checker := &volume.Checker{Reaper: reaper, Program: layout.Bin + "/e2fsck"}
	allDisks := &disks.Set{System: booted, Reaper: reaper, Keys: keys, Checker: checker}
	slots := &update.Slots{Disk: booted, ESP: boot, Running: slot.Slot(os.Getenv(slot.BootedVariable))}
	cloud := &platform.Tracker{
		Machine: platform.Machine{
			SMBIOS: platform.ReadSMBIOS(platform.DMI),
			HTTP:   platform.NewClient(),
			Volume: platform.OwnVolumes(reaper),
		},
		Providers: platform.Providers(),
		Discs:     platform.Discs(reaper),
		Boot:      boot,
	}
	return Machine{
		Reaper:   reaper,
		Console:  console.New(console.Kernel()...),
		BootID:   strings.TrimSpace(string(bootID)),
		LinkType: "device",
		Clock:    clock.System{},
		Seed:     identity.Devices(boot, cloud),
		Platform: cloud,
		DiskKeys: &diskkeys.Keys{ESP: boot, Keyring: keys, Disks: allDisks},
		Disks:    allDisks,
		Slots:    slots,
		Mirror:   mirror,
		BootKeys: &bootkeys.Machine{Slots: slots, Keys: keys, TPM: tpm.System},

		DiskHealth: smart.NewMonitor(),
	}, nil
}

// hardwareServices mounts ephemeral storage, loads drivers and opens the disk.
func (m Machine) hardwareServices(v Outputs, store *logs.Store, button power.Switch) []graph.Service {
	ephemeral := graph.NewValue[mounts.Ephemeral]("ephemeral storage")
	partitioned := graph.NewValue[*disk.Disk]("the partitions")
	state := volume.Volume{
		Name:       "state",
		Partition:  disk.State,
		MountPoint: layout.State,
		Reaper:     m.Reaper,
		Keys:       m.Disks.Keys,
		Checker:    m.Disks.Checker,
	}
	data := state
	data.Name, data.Partition, data.MountPoint = "data", disk.Data, layout.Data
	data.Quotas = true
	data.Links = dataLinks()
	return []graph.Service{
		logs.Kernel(store),
		mounts.Service(slices.Concat(mounts.Scratch(), mounts.Interfaces()), prepareKernel, ephemeral),
		hotplug.Service(ephemeral, v.Devices),
		button.Button(v.Devices),
		m.DiskKeys.BootInfo(v.Devices, v.BootInfo),
		m.Mirror.Service(v.Devices),
		m.Disks.System.Service(v.Devices, partitioned),
		state.Service(v.Devices, partitioned, v.State),
		data.Service(v.Devices, partitioned, v.Data, v.State),
	}
}

// prepareKernel sets what every process on the node inherits.
func prepareKernel() error {
	errs := []error{mounts.DelegateCgroups()}
	errs = append(errs, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1 << 20, Max: 1 << 20}))
	errs = append(errs, sysctl.Set(map[string]string{
		"fs.inotify.max_user_instances": "8192",
		"fs.inotify.max_user_watches":   "524288",
		"fs.protected_hardlinks":        "1",
		"fs.protected_symlinks":         "1",
		"kernel.kptr_restrict":          "1",
		"kernel.pid_max":                "4194304",
		"vm.max_map_count":              "262144",
	}))
	errs = append(errs, mounts.LinkDescriptors())
	return errors.Join(errs...)
}
