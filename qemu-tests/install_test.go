//go:build qemu

package qemutests

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

const slowCluster = "apiVersion: keelson/v1\nkind: Cluster\nslowdown: 4\n"

// installerImage runs "keelson media", and returns the file.
func installerImage(t *testing.T, r rig.Rack, name string, args ...string) string {
	t.Helper()
	path := filepath.Join(r.Dir(t), name)
	r.Run(t, append([]string{"media", path}, args...)...)
	return path
}

// readinessOf returns the condition Ready of "nodes" or of one "node/NAME": True, False or Unknown for each.
func readinessOf(t *testing.T, c clitest.CLI, nodes string) string {
	t.Helper()
	return c.Run(t, "kubectl", "get", nodes, "-o", `jsonpath={..conditions[?(@.type=="Ready")].status}`)
}

// fingerprint is of a file's content, and of when it was last written.
func fingerprint(t *testing.T, path string) string {
	t.Helper()
	f, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	hash := sha256.New()
	info, err := f.Stat()
	if err == nil {
		_, err = io.Copy(hash, io.LimitReader(f, 64<<20))
	}
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("%x %s", hash.Sum(nil), info.ModTime())
}

func TestInstallsFromUSBISOAndNetwork(t *testing.T) {
	r := rig.NewRack(t, 3)
	first, second, third := r.Servers[0], r.Servers[1], r.Servers[2]
	config := rig.File(t, "cluster.yaml", slowCluster+`---
apiVersion: keelson/v1
kind: Node
name: static
match: {mac: "`+second.Host.MAC().String()+`"}
network:
  interfaces:
  - {match: {mac: "`+second.Host.MAC().String()+`"}, addresses: [192.0.2.61/24], gateway: 192.0.2.1}
`)
	photos := r.Disk(t, 20, strings.Repeat("somebody's photos ", 1<<16))
	before := fingerprint(t, photos)
	disks := slices.Concat(
		rig.Drive(r.Disk(t, 16, ""), "nvme,serial=SYSTEM,logical_block_size=4096,physical_block_size=4096,bootindex=1"),
		rig.Drive(photos, "ide-hd,bus=ide.0,serial=PHOTOS"),
	)
	stick := func(t *testing.T, args ...string) {
		file := installerImage(t, r, "first.img", append(args, "--config", config)...)
		// Real sticks are larger than the image, and large enough to install on.
		if err := os.Truncate(file, 32<<30); err != nil {
			t.Fatal(err)
		}
		first.Devices = slices.Concat(rig.Stick(file), disks)
		first.On(t)
	}
	r.Run(t, "init")
	clitest.InTurn(t, []clitest.Step{
		{Name: "AnAmbiguousMatchIsRefused", Run: func(t *testing.T) {
			stick(t)
			clitest.Mentions(t, first.Says(t, "cannot install"), `2 disks match "any disk"`, `serial="SYSTEM"`,
				`serial="PHOTOS"`)
		}},
		{Name: "DataIsNotOverwritten", Run: func(t *testing.T) {
			stick(t, "--disk", "serial=photos")
			clitest.Mentions(t, first.Says(t, "cannot install"), "holds data, and was not touched")
		}},
		{Name: "FromUSB", Run: func(t *testing.T) {
			stick(t, "--disk", "model=QEMU NVMe*", "--name", "first")
			first.Says(t, "starting the system on nvme0n1")
			r.Run(t, "adopt", first.NodeAPI.String())
			r.Shows(t, "whoever holds a disk can read it", "status")
		}},
		{Name: "FromAnISOWithAStaticAddress", Run: func(t *testing.T) {
			second.NIC = "e1000e"
			second.Devices = slices.Concat(
				rig.Drive(installerImage(t, r, "more.iso", "--join", "--wipe"), "ide-cd,bus=ide.1,bootindex=0"),
				rig.Drive(r.Disk(t, 16, "an old system"), "ide-hd,bus=ide.0,bootindex=1"),
			)
			second.On(t)
			second.Says(t, "starting the system on sda")
			clitest.Mentions(t, second.Says(t, "| ready =="), "static | 192.0.2.61/24")
		}},
		{Name: "FromTheNetwork", Run: func(t *testing.T) {
			file := installerImage(t, r, "more.efi", "--join", "--disk", "wwn=0x5000c500aabbccdd")
			scsi := slices.Concat(
				[]string{"-device", "virtio-scsi-pci"},
				rig.Drive(r.Disk(t, 16, ""), "scsi-hd,wwn=0x5000c500aabbccdd,bootindex=1"),
				rig.Drive(r.Disk(t, 16, ""), "scsi-hd"),
			)
			// QEMU itself is the DHCP and TFTP server of a second network, which leads nowhere.
			third.Devices = append(
				slices.Clone(scsi),
				"-netdev",
				"user,id=boot,restrict=on,ipv6=off,bootfile=more.efi,tftp="+filepath.Dir(file),
				"-device",
				"virtio-net-pci,netdev=boot,romfile=,bootindex=0",
			)
			third.On(t)
			third.Says(t, "starting the system on sd")
			third.Devices = scsi
			third.On(t)
			third.Says(t, "| ready ==")
			r.AwaitAllReady(t, 3)
			rig.Equal(t, "the Nodes' readiness", readinessOf(t, r.CLI, "nodes"), "True True True")
		}},
		{Name: "AInstallerImageThatIsLeftInStartsTheSystem", Run: func(t *testing.T) {
			id := clitest.Rows[clitest.Status](t, r.CLI, "--node", "static", "status")[0].MachineID
			second.On(t)
			second.Says(t, "holds Keelson")
			second.Says(t, "| ready ==")
			same := func(s clitest.Status) bool { return s.MachineID == id && s.State == "ready" }
			clitest.AwaitRow(t, r.CLI, same, "--node", "static", "status")
		}},
		{Name: "AResetNodeLeavesAndWaitsToBeAdopted", Run: func(t *testing.T) {
			members := clitest.Rows[clitest.Member](t, r.CLI, "nodes", "list")
			isThird := func(m clitest.Member) bool { return m.Address == third.Host.Addr().String() }
			name := members[slices.IndexFunc(members, isThird)].Name
			r.Refuses(t, "destroys all its keys and data", "--node", name, "reset")
			r.Run(t, "--node", name, "reset", "--reboot", "--yes")
			rig.Equal(t, "the members", len(clitest.Rows[clitest.Member](t, r.CLI, "nodes", "list")), 2)
			words := strings.Fields(third.Says(t, "keelson adopt ADDRESS"))
			r.Run(t, "adopt", third.NodeAPI.String(), words[len(words)-1], "--name", "again", "--roles", "worker")
		}},
	})
	rig.Equal(t, "the second disk", fingerprint(t, photos), before)
}

func TestInstallAndFirstBootSurvivePowerCuts(t *testing.T) {
	r := rig.NewRack(t, 1)
	s := r.Servers[0]
	r.Run(t, "init")
	s.TPM = t.TempDir()
	s.Devices = slices.Concat(
		rig.Drive(installerImage(t, r, "first.img", "--config", rig.File(t, "cluster.yaml", slowCluster)),
			"virtio-blk-pci,bootindex=0"),
		rig.Drive(r.Disk(t, 16, ""), "virtio-blk-pci,bootindex=1"),
	)
	for _, stage := range []string{
		"clearing the disk", "writing the root", "writing the boot files", "writing the partition table",
		"starting the system",
		"disk is running", "state is running", "identity is running", "custody is running", "kubernetes is running",
	} {
		s.On(t)
		s.Says(t, stage)
	}
	s.On(t)
	r.Run(t, "adopt", s.NodeAPI.String())
	r.Shows(t, "sealed to the TPM, but Secure Boot is off", "status")
}

func copyOfImage(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "disk.raw")
	stock(t, "", "cp", "--sparse=always", rig.Out(builder.DiskFile), path)
	if err := os.Truncate(path, 16<<30); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestTheDiskImageBootsInAHypervisor(t *testing.T) {
	r := rig.NewRack(t, 1)
	s, disk := r.Servers[0], rig.Drive(copyOfImage(t), "virtio-blk-pci,bootindex=0")
	if err := s.StartAs(
		t.Context(),
		append(strings.Fields("-machine q35,graphics=off -nodefaults -display none"), disk...)...); err != nil {
		t.Fatal(err)
	}
	s.Says(t, "Keelson needs UEFI.")

	foreign := filepath.Dir(rig.File(t, "user-data", "#cloud-config\nusers: [default]\n"))
	s.Devices = slices.Concat(
		disk,
		[]string{"-drive", "if=virtio,readonly=on,driver=vvfat,label=cidata,dir=" + foreign},
	)
	s.On(t)
	s.Says(t, "another system's cloud-config, which is ignored")

	r.Run(t, "init")
	s.Devices = slices.Concat(
		disk,
		rig.Drive(
			installerImage(t, r, "seed.iso", "--format", "seed", "--config",
				rig.File(t, "strict.yaml", slowCluster+"require: {tpm: true, secureBoot: true}\n")),
			"ide-cd,bus=ide.1",
		),
	)
	s.On(t)
	s.Says(t, "requires what this machine lacks: disks that are sealed to a TPM, and Secure Boot")

	s.Devices = slices.Concat(
		disk,
		rig.Drive(
			installerImage(t, r, "seed.iso", "--format", "seed", "--config", rig.File(t, "cluster.yaml", slowCluster)),
			"ide-cd,bus=ide.1"),
	)
	s.On(t)
	r.Run(t, "adopt", s.NodeAPI.String())
	rig.Equal(t, "the Node's readiness", readinessOf(t, r.CLI, "node/"+rig.Node), "True")
}
