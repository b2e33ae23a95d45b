//go:build qemu

package qemutests

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/image/installer"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/storage/slot"
)

// A matrixRow is one kind of machine.
type matrixRow struct {
	name, nic string
	// controller, if there is one, and disk are QEMU's devices, and device is what Linux calls the disk.
	controller, disk, device string
	// fromStick has the ISO written to a USB stick. Otherwise it is a disc.
	fromStick bool
	// firmwareIsBlind says that the firmware has no driver for the disk, so that QEMU must be given the boot file.
	firmwareIsBlind bool
}

func matrixRows() []matrixRow {
	return []matrixRow{{
		name:   "SATA",
		nic:    "e1000e",
		disk:   "ide-hd,bus=ide.0,bootindex=1",
		device: "sda",
	}, {
		name:      "NVMe4Kn",
		nic:       "vmxnet3",
		disk:      "nvme,serial=SYSTEM,logical_block_size=4096,physical_block_size=4096,bootindex=1",
		device:    "nvme0n1",
		fromStick: true,
	}, {
		name:       "SCSI",
		nic:        "rtl8139",
		controller: "virtio-scsi-pci",
		disk:       "scsi-hd,bootindex=1",
		device:     "sda",
	}, {
		name:      "Virtio",
		nic:       "virtio-net-pci",
		disk:      "virtio-blk-pci,bootindex=1",
		device:    "vda",
		fromStick: true,
	}, {
		name:            "SD",
		nic:             "e1000",
		controller:      "sdhci-pci",
		disk:            "sd-card",
		device:          "mmcblk0",
		fromStick:       true,
		firmwareIsBlind: true,
	}}
}

// Each row installs from the same file, and becomes a cluster of its own.
func TestMatrixOfDisksNICsAndMedia(t *testing.T) {
	owner := rig.NewRack(t, 0)
	owner.Run(t, "init")
	iso := installerImage(t, owner, "first.iso", "--config", rig.File(t, "cluster.yaml", slowCluster))
	for _, row := range matrixRows() {
		t.Run(row.name, func(t *testing.T) {
			t.Parallel()
			r := rig.NewRack(t, 1)
			stock(t, "", "cp", "-a", owner.Home+"/.", r.Home)
			row.installs(t, r, iso)
		})
	}
}

func (row matrixRow) installs(t *testing.T, r rig.Rack, iso string) {
	file := r.Disk(t, 16, "")
	disk := rig.Drive(file, row.disk)
	if row.controller != "" {
		disk = slices.Concat([]string{"-device", row.controller}, disk)
	}
	medium := rig.Drive(iso, "ide-cd,bus=ide.1,bootindex=0")
	if row.fromStick {
		stick := r.Disk(t, 32, "")
		stock(t, "", "dd", "if="+iso, "of="+stick, "bs=1M", "conv=notrunc,sparse", "status=none")
		medium = rig.Stick(stick)
	}
	s := r.Servers[0]
	s.NIC, s.Devices = row.nic, slices.Concat(medium, disk)
	s.On(t)
	s.Says(t, "starting the system on "+row.device)
	if row.firmwareIsBlind {
		s.Off(t)
		s.Devices = slices.Concat(disk, []string{"-kernel", bootFileOf(t, r, file)})
		s.On(t)
	}
	s.Says(t, "network is running")
	r.Run(t, "adopt", s.NodeAPI.String())
	rig.Equal(t, "the Node's readiness", readinessOf(t, r.CLI, "nodes"), "True")
}

// bootFileOf returns the path of a copy of the kernel image that the installer has put on a disk.
func bootFileOf(t *testing.T, r rig.Rack, disk string) string {
	t.Helper()
	f, err := os.Open(disk)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	kernel, err := installer.Boot(f, 512).Read(slot.A.Kernel())
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(r.Dir(t), "kernel.efi")
	if err := os.WriteFile(path, kernel, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
