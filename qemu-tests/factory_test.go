//go:build qemu

package qemutests

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/diskfs/go-diskfs/partition/gpt"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/installer"
	"github.com/keelson-os/keelson/image/installerimage"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A factoryMachine has a TPM, Secure Boot with Microsoft's keys, and Windows on its disk.
type factoryMachine struct {
	rig.Rack
	server         *rig.Server
	system, config string
	// updates counts those of its firmware.
	updates int
}

func TestAMachineFromTheFactorySurvivesFirmwareUpdates(t *testing.T) {
	r := rig.NewRack(t, 1)
	m := &factoryMachine{Rack: r, server: r.Servers[0], system: windowsDisk(t, r)}
	m.config = rig.File(t, "cluster.yaml", slowCluster)
	m.server.SecureBoot, m.server.TPM = true, r.Dir(t)
	m.server.Firmware(t).FromTheFactory(t)
	r.Run(t, "init")
	clitest.InTurn(t, []clitest.Step{
		{Name: "ItTrustsTheSticksCertificateAndKeepsWindows", Run: m.itTrustsTheSticksCertificateAndKeepsWindows},
		{Name: "ItInstallsWithWipe", Run: m.itInstallsWithWipe},
		{Name: "APreparedUpdateIsSurvived", Run: m.aPreparedUpdateIsSurvived},
		{Name: "TurningSecureBootOffLocksTheDisks", Run: m.turningSecureBootOffLocksTheDisks},
		{Name: "WithoutSecureBootNoPreparationIsNeeded", Run: m.withoutSecureBootNoPreparationIsNeeded},
		{Name: "TurningSecureBootOnNeedsNoRecovery", Run: m.turningSecureBootOnNeedsNoRecovery},
	})
}

func windowsDisk(t *testing.T, r rig.Rack) string {
	const gib = 16
	path := r.Disk(t, gib, "")
	f := rig.Must[*os.File](t)(os.OpenFile(path, os.O_RDWR, 0))
	defer f.Close()
	table := gpt.Table{LogicalSectorSize: 512, PhysicalSectorSize: 512, ProtectiveMBR: true}
	table.Partitions = []*gpt.Partition{
		{Index: 1, Start: 2048, End: 206847, Type: gpt.EFISystemPartition},
		{Index: 2, Start: 206848, End: 239615, Type: gpt.MicrosoftReserved},
		{Index: 3, Start: 239616, End: 30000127, Type: gpt.MicrosoftBasicData},
	}
	imagetest.Must(t, table.Write(f, gib<<30))
	return path
}

func (m *factoryMachine) drive() []string {
	return rig.Drive(m.system, "virtio-blk-pci,serial=FACTORY,bootindex=1")
}

func (m *factoryMachine) startFromStick(t *testing.T, flags ...string) (stick string) {
	stick = installerImage(t, m.Rack, "first.img", append(flags, "--config", m.config)...)
	m.server.Devices = slices.Concat(m.drive(), rig.Stick(stick))
	m.server.On(t)
	return stick
}

// updateFirmware changes dbx, and starts the machine.
func (m *factoryMachine) updateFirmware(t *testing.T) {
	m.updates++
	m.server.Firmware(t).Revoke(t, sha256.Sum256(fmt.Append(nil, "a bad loader ", m.updates)))
	m.server.On(t)
}

// opens waits until the node has its identity from its disk, and returns its status.
func (m *factoryMachine) opens(t *testing.T, want protection) string {
	t.Helper()
	const opened = "state is running"
	rig.Equal(t, "the console's line", m.server.AwaitConsole(t, opened+"|the key was sealed.*")[0], opened)
	clitest.AwaitRow(t, m.CLI, func(p protection) bool { return p == want }, "status")
	return m.Run(t, "status")
}

func (m *factoryMachine) itTrustsTheSticksCertificateAndKeepsWindows(t *testing.T) {
	before := fingerprint(t, m.system)
	stick := rig.Must[*os.File](t)(os.Open(m.startFromStick(t)))
	defer stick.Close()
	clitest.Mentions(t, m.server.Says(t, "failed to load"), "USB", "Access Denied")

	certificate := rig.Must[[]byte](t)(installer.Boot(stick, 512).Read(installerimage.CertificateFile))
	m.server.Firmware(t).Trust(t, certificate)
	m.server.On(t)
	clitest.Mentions(t, m.server.Says(t, "cannot install"), "partitions of Windows, and was not touched", "--wipe")
	rig.Equal(t, "the disk", fingerprint(t, m.system), before)
}

func (m *factoryMachine) itInstallsWithWipe(t *testing.T) {
	m.startFromStick(t, "--wipe", "--disk", "serial=FACTORY")
	m.server.Says(t, "starting the system on vda")
	m.Run(t, "adopt", m.server.NodeAPI.String())
	m.server.Devices = m.drive()
	m.opens(t, protection{Sealed: true, SecureBoot: true})
}

func (m *factoryMachine) aPreparedUpdateIsSurvived(t *testing.T) {
	const warning = "prepared for a firmware update"
	m.Run(t, "firmware", "prepare")
	m.Shows(t, warning, "status")
	m.updateFirmware(t)
	status := m.opens(t, protection{Sealed: true, SecureBoot: true})
	rig.Equal(t, "it is still prepared", strings.Contains(status, warning), false)
}

func (m *factoryMachine) turningSecureBootOffLocksTheDisks(t *testing.T) {
	m.server.Firmware(t).SetSecureBoot(t, false)
	m.server.On(t)
	m.server.AwaitConsole(t, "sealed under Secure Boot, which is now off")
	key := m.server.AwaitConsole(t, `its API has the temporary key (\S+)\s`)[1]
	at := []string{"--at", m.server.NodeAPI.String(), "--fingerprint", key}
	clitest.AwaitRow(t, m.CLI, func(p protection) bool { return p.Locked }, append([]string{"status"}, at...)...)
	m.Run(t, append([]string{"recover", "disk"}, at...)...)
	m.server.Says(t, "state is running")
}

func (m *factoryMachine) withoutSecureBootNoPreparationIsNeeded(t *testing.T) {
	m.updateFirmware(t)
	clitest.Mentions(t, m.opens(t, protection{Sealed: true}), "Secure Boot is off")
}

func (m *factoryMachine) turningSecureBootOnNeedsNoRecovery(t *testing.T) {
	m.server.Firmware(t).SetSecureBoot(t, true)
	m.server.On(t)
	status := m.opens(t, protection{Sealed: true, SecureBoot: true})
	rig.Equal(t, "a warning of the seal", strings.Contains(status, "sealed"), false)
}
