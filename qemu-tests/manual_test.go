//go:build qemu

package qemutests

import (
	"fmt"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/qemu-tests/manual"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

func TestTheManualsCommandsWorkOnMachines(t *testing.T) {
	if !manual.Inside(t) {
		return
	}
	r := manual.Open(t, manual.Machines)
	t.Run("InAHypervisor", func(t *testing.T) { readHypervisors(t, r) })
	t.Run("WithSecureBoot", func(t *testing.T) { readSecureBoot(t, r) })
	t.Run("OnBareMetal", func(t *testing.T) { readBareMetal(t, r) })
}

// beside puts the reader at a new rack, with a cluster.yaml that names each server.
func beside(t *testing.T, r *manual.Reader, page string, names ...string) rig.Rack {
	rack, config := rig.NewRack(t, len(names)), slowCluster
	r.CLI, r.Dir, r.Page = rack.CLI, rack.Dir(t), page
	for i, s := range rack.Servers {
		manual.Bridge(t, rack.Network.Dial, s.Host)
		const document = "---\n{apiVersion: keelson/v1, kind: Node, name: %s, match: {mac: %q}}\n"
		config += fmt.Sprintf(document, names[i], s.Host.MAC())
	}
	r.Save(t, "cluster.yaml", config)
	return rack
}

func readHypervisors(t *testing.T, r manual.Reader) {
	s := beside(t, &r, "hypervisors.md", "guest").Servers[0]
	r.Type(t, "init")
	r.Type(t, "media")
	r.Shell(t, fmt.Sprintf("cp --sparse=always %q .", rig.Out(builder.DiskFile)))
	r.Type(t, "sign")
	r.Shell(t, "truncate -s 32G signed.raw")
	s.Devices = slices.Concat(
		rig.Drive(r.Path("signed.raw"), "virtio-blk-pci,bootindex=0"),
		rig.Drive(r.Path("seed.iso"), "ide-cd,bus=ide.1"),
	)
	s.On(t)
	r.Type(t, "adopt")
	rig.Equal(t, "the Node's readiness", readinessOf(t, r.CLI, "node/guest"), "True")
}

func readSecureBoot(t *testing.T, r manual.Reader) {
	rack := beside(t, &r, "bare-metal.md", "rack-2")
	s, system := rack.Servers[0], rack.Disk(t, 16, "")
	r.Shell(t, "openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=company -keyout db.key -out db.pem")
	r.Type(t, "--image-key")
	r.Type(t, "--enrol")
	systemDrive := rig.Drive(system, "virtio-blk-pci,bootindex=1")
	s.SecureBoot, s.TPM = true, rack.Dir(t)
	s.Devices = slices.Concat(systemDrive, rig.Stick(r.Path("first.img")))
	s.On(t)
	r.Type(t, "adopt")
	r.Shell(t, `mv "$KEELSON_HOME/keys/recovery.json" .`)

	r.Page = "encryption.md"
	s.TPM, s.Devices = rack.Dir(t), systemDrive
	s.On(t)
	s.Says(t, "sealed by another TPM")
	r.Type(t, "recover disk")
	r.AwaitReady(t)
	protected := clitest.Rows[protection](t, r.CLI, "status")[0]
	rig.Equal(t, "the protection", protected, protection{Sealed: true, SecureBoot: true})

	clitest.Mentions(t, r.Type(t, "firmware prepare"), "rack-2: prepared")
	r.Type(t, "firmware cancel")

	header := stateHeader(t, system)
	r.Type(t, "cryptsetup", "/dev/sdX4", header)
	stock(t, r.Type(t, "recover passphrase"), "/sbin/cryptsetup", "open", "--test-passphrase", header)
}

func readBareMetal(t *testing.T, r manual.Reader) {
	rack := beside(t, &r, "bare-metal.md", "rack-1", "worker-1")
	first, second := rack.Servers[0], rack.Servers[1]
	r.Type(t, "init")
	r.Type(t, "media first.img")
	first.Devices = slices.Concat(
		rig.Stick(r.Path("first.img")),
		rig.Drive(rack.Disk(t, 16, ""), "nvme,serial=A,bootindex=1"),
	)
	first.On(t)
	r.Type(t, "adopt")
	clitest.Mentions(t, r.Type(t, "kubectl get nodes"), "rack-1", " Ready ")
	clitest.Mentions(t, r.On("disks.md").Type(t, "keelson disks"), "nvme")
	r.Type(t, "more.iso")
	second.Devices = slices.Concat(
		rig.Drive(r.Path("more.iso"), "ide-cd,bus=ide.1,bootindex=0"),
		rig.Drive(rack.Disk(t, 16, ""), "ide-hd,bus=ide.0,bootindex=1"),
	)
	second.On(t)
	r.AwaitAllReady(t, 2)

	r.Answer = "worker-1"
	r.On("cluster.md").Type(t, "reset", "NAME", "worker-1")
	second.Says(t, "halted")
	second.Off(t)

	before := r.Status(t).Version
	r.Page, r.Dir, r.Answer = "upgrades.md", t.TempDir(), "y"
	r.Shell(t, fmt.Sprintf("git clone -q --shared %q .", rig.Out("..")))
	r.AlsoOn("tutorial.md").Type(t, "make build")
	r.AlsoOn("tutorial.md").Type(t, "keelson upgrade")
	clitest.Mentions(t, r.On("tutorial.md").Type(t, "keelson version"), "1.2.0")
	rig.Equal(t, "the version after the upgrade", r.Status(t).Version, "1.2.0")
	r.Type(t, "rollback")
	rig.Equal(t, "the version after the rollback", r.Status(t).Version, before)
}
