// Package qemu is the driver that runs a local cluster's machines under QEMU. It keeps these in a machine's directory:
//
//	disk.raw             its disk, sparse
//	firmware.fd          its UEFI variables
//	qemu.lock, qemu.log  its process
//	qmp.sock             where that process takes commands
package qemu

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/cli/localcluster/driver"
	"github.com/keelson-os/keelson/cli/localcluster/lan"
)

// QEMU runs in the machine's directory, so that no path needs quoting.
const (
	diskFile      = "disk.raw"
	variablesFile = "firmware.fd"
	monitorSocket = "qmp.sock"
)

// DiskServers is the environment variable that names a directory of NBD sockets.
// With it, the disk of a machine that is started is what NAME.sock serves.
const DiskServers = "KEELSON_DISK_SERVERS"

// Driver is the [driver.Driver] of virtual machines.
type Driver struct {
	// AcceleratorFile remembers whether KVM works.
	AcceleratorFile string
}

// CheckOptions accepts every option.
func (Driver) CheckOptions(driver.Options) error { return nil }

// Probe boots the image to find out whether KVM works, unless the answer is remembered.
func (d Driver) Probe(ctx context.Context, image string, say func(string)) (driver.Limits, error) {
	say("Finding out whether KVM works")
	accelerator, err := FindAccelerator(ctx, d.AcceleratorFile, image)
	return driver.Limits{Emulated: !accelerator.KVM}, err
}

// Create copies the firmware's variables and the image.
func (Driver) Create(_ context.Context, m driver.Machine, image string) error {
	f, err := findFirmware()
	if err != nil {
		return err
	}
	variables, err := os.ReadFile(f.variables)
	if err != nil {
		return err
	}
	if err := atomicfile.WriteFile(m.File(variablesFile), variables, 0o600); err != nil {
		return err
	}
	if image == "" {
		return nil
	}
	return copyDisk(m.File(diskFile), image)
}

// Disk is a raw image.
func (Driver) Disk(m driver.Machine) string { return m.File(diskFile) }

// Process is QEMU.
func (Driver) Process(m driver.Machine) driver.Daemon { return process(m) }

func process(m driver.Machine) driver.Daemon { return driver.Daemon(m.File("qemu")) }

// Start gives the machine one virtio disk, one virtio NIC and a watchdog.
func (d Driver) Start(ctx context.Context, m driver.Machine, o driver.Options) error {
	accelerator, err := FindAccelerator(ctx, d.AcceleratorFile, d.Disk(m))
	if err != nil {
		return err
	}
	if accelerator.KVM {
		o.Say("powering on, with KVM")
	} else {
		o.Say("powering on under emulation, which takes minutes; no KVM: " + accelerator.Reason)
	}
	args, err := hardware(accelerator, o.MemoryMiB)
	if err != nil {
		return err
	}
	disk := "discard=unmap,file=" + diskFile
	if dir := os.Getenv(DiskServers); dir != "" {
		socket := escape(filepath.Join(dir, m.Name+".sock"))
		disk = "file.driver=nbd,file.server.type=unix,file.server.path=" + socket
	}
	args = append(args, "-drive", "if=pflash,format=raw,file="+variablesFile,
		"-drive", "if=none,id=disk,format=raw,"+disk,
		"-fw_cfg", "name="+seed.FirmwareItem+",file="+driver.SeedFile,
		"-device", "virtio-net-pci,netdev=lan,romfile=,mac="+m.Host.MAC().String(),
		"-device", "pcie-root-port,id=spare,chassis=1", // for hot-plugging
		"-device", "i6300esb") // a watchdog
	if !o.Clock.IsZero() {
		args = append(args, "-rtc", "base="+o.Clock.UTC().Format("2006-01-02T15:04:05"))
	}
	return StartAs(ctx, m, args...)
}

// StartAs turns a machine on with the caller's arguments for all hardware but the console.
// They may use the netdev "lan", and replace the serial number and the UUID.
func StartAs(ctx context.Context, m driver.Machine, args ...string) error {
	nameplate := fmt.Sprintf("type=1,serial=%s,uuid=4b65656c-736f-4e00-8000-%012d", m.Name, m.Host)
	args = append([]string{"-smbios", nameplate}, args...)
	args = append(args, "-name", m.Name,
		"-netdev", "stream,id=lan,server=on,addr.type=unix,addr.path="+driver.NetSocket,
		"-serial", "file:"+driver.ConsoleFile,
		"-qmp", "unix:"+monitorSocket+",server=on,wait=off")
	if err := launch(ctx, m, args); err != nil {
		return fmt.Errorf("start QEMU for %s: %w", m.Name, err)
	}
	return nil
}

func launch(ctx context.Context, m driver.Machine, args []string) error {
	if err := m.ClearLastRun(); err != nil {
		return err
	}
	if err := process(m).Start(exec.Command(program, args...)); err != nil { //nolint:noctx // it outlives every context
		return err
	}
	return process(m).Await(func() bool { return Monitor(ctx, m, "query-status", nil) == nil })
}

// hardware returns the arguments that a machine and the probe for KVM share.
func hardware(accelerator Accelerator, memoryMiB int) ([]string, error) {
	f, err := findFirmware()
	if err != nil {
		return nil, err
	}
	return append(accelerator.Arguments(),
		"-machine", "q35,smm=off,sata=off,smbus=off",
		"-m", strconv.Itoa(memoryMiB),
		"-nodefaults", "-no-user-config",
		"-display", "none",
		"-drive", "if=pflash,format=raw,readonly=on,file="+escape(f.code),
		"-device", "virtio-blk-pci,drive=disk,bootindex=0",
		"-device", "virtio-rng-pci",
	), nil
}

// escape makes a path fit for QEMU's lists of options, in which a comma is written twice.
func escape(path string) string { return strings.ReplaceAll(path, ",", ",,") }

// PressPowerButton presses the ACPI power button.
func (Driver) PressPowerButton(ctx context.Context, m driver.Machine) error {
	return Monitor(ctx, m, "system_powerdown", nil)
}

// NIC is QEMU's stream backend.
func (Driver) NIC(m driver.Machine) (io.ReadWriteCloser, error) {
	conn, err := driver.DialUnix(m.File(driver.NetSocket))
	if err != nil {
		return nil, err
	}
	return lan.Stream(conn), nil
}
