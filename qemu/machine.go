package qemu

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/qemu/lan"
)

// A machine's files. QEMU runs in their folder, so that no path needs quoting.
const (
	diskFile      = "disk.raw"
	variablesFile = "firmware.fd"
	seedFile      = "seed.json"
	consoleFile   = "console.log"
	netSocket     = "net.sock"
	monitorSocket = "qmp.sock"
)

// DiskServers is the environment variable that names a folder of NBD sockets. With it, the disk of a machine that is started is what NAME.sock serves.
const DiskServers = "KEELSON_DISK_SERVERS"

// A Machine is one virtual machine.
type Machine struct {
	Name string   `json:"name"`
	Host lan.Host `json:"host"`
	// Loopback is the address at which the host reaches its NodePorts, over TCP.
	Loopback netip.Addr `json:"loopback"`
	// NodeAPI and Kubernetes are where the host reaches those two servers.
	NodeAPI    netip.AddrPort `json:"nodeAPI"`
	Kubernetes netip.AddrPort `json:"kubernetes"`

	dir string
}

func (m *Machine) file(name string) string { return filepath.Join(m.dir, name) }
func (m *Machine) qemu() daemon            { return daemon(m.file("qemu")) }

func (m *Machine) create(plan Plan) error {
	f, err := findFirmware()
	if err != nil {
		return err
	}
	variables, err := os.ReadFile(f.variables)
	if err != nil {
		return err
	}
	if err := os.Mkdir(m.dir, 0o700); err != nil {
		return err
	}
	if err := durable.WriteFile(m.file(variablesFile), variables, 0o600); err != nil || plan.Image == "" {
		return err
	}
	if err := copyDisk(m.file(diskFile), plan.Image); err != nil {
		return err
	}
	return durable.WriteFile(m.file(seedFile), plan.Seed, 0o600)
}

// PID returns the ID of the machine's QEMU, or 0 while it is off.
func (m *Machine) PID() int { return m.qemu().pid() }

// Complaints returns what QEMU has printed since the machine was last started.
func (m *Machine) Complaints() string { return m.qemu().output() }

// Start turns the machine on, unless it is. Its hardware clock shows the host's time, unless clock is set.
func (m *Machine) Start(ctx context.Context, accelerator Accelerator, memoryMiB int, clock time.Time) error {
	args, err := hardware(accelerator, memoryMiB)
	if err != nil {
		return err
	}
	disk := "discard=unmap,file=" + diskFile
	if dir := os.Getenv(DiskServers); dir != "" {
		disk = "file.driver=nbd,file.server.type=unix,file.server.path=" + strings.ReplaceAll(filepath.Join(dir, m.Name+".sock"), ",", ",,")
	}
	args = append(args, "-drive", "if=pflash,format=raw,file="+variablesFile,
		"-drive", "if=none,id=disk,format=raw,"+disk,
		"-fw_cfg", "name="+seed.FirmwareItem+",file="+seedFile,
		"-device", "virtio-net-pci,netdev=lan,romfile=,mac="+m.Host.MAC().String(),
		"-device", "pcie-root-port,id=spare,chassis=1", // for hot-plugging
		"-device", "i6300esb") // a watchdog
	if !clock.IsZero() {
		args = append(args, "-rtc", "base="+clock.UTC().Format("2006-01-02T15:04:05"))
	}
	return m.StartAs(ctx, args...)
}

// StartAs is Start with the caller's arguments for all hardware but the console. They may use the netdev "lan".
func (m *Machine) StartAs(ctx context.Context, args ...string) (err error) {
	if m.PID() != 0 {
		return nil
	}
	args = append(args, "-name", m.Name,
		"-smbios", fmt.Sprintf("type=1,serial=%s,uuid=4b65656c-736f-4e00-8000-%012d", m.Name, m.Host),
		"-netdev", "stream,id=lan,server=on,addr.type=unix,addr.path="+netSocket,
		"-serial", "file:"+consoleFile,
		"-qmp", "unix:"+monitorSocket+",server=on,wait=off")
	if err := os.Rename(m.file(consoleFile), m.file(consoleFile+".old")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// QEMU 7.2 does not replace the socket that a power cut leaves behind.
	if err = os.RemoveAll(m.file(netSocket)); err == nil {
		err = m.qemu().start(program, args...)
	}
	if err == nil {
		err = m.qemu().await(func() bool { return m.Monitor(ctx, "query-status", nil) == nil })
	}
	if err != nil {
		return fmt.Errorf("start QEMU for %s: %w", m.Name, err)
	}
	return nil
}

// hardware returns the arguments that a machine and the probe for KVM share.
func hardware(accelerator Accelerator, memoryMiB int) ([]string, error) {
	f, err := findFirmware()
	return append(accelerator.Arguments(), "-machine", "q35,smm=off,sata=off,smbus=off", "-m", strconv.Itoa(memoryMiB),
		"-nodefaults", "-no-user-config", "-display", "none",
		"-drive", "if=pflash,format=raw,readonly=on,file="+strings.ReplaceAll(f.code, ",", ",,"),
		"-device", "virtio-blk-pci,drive=disk,bootindex=0", "-device", "virtio-rng-pci"), err
}

// Cut pulls the plug.
func (m *Machine) Cut() error { return m.qemu().kill() }

// Stop presses the power button, and waits for the machine to turn itself off.
// It presses again and again, since nothing listens early in a boot.
func (m *Machine) Stop(ctx context.Context) error {
	for m.PID() != 0 {
		err := m.Monitor(ctx, "system_powerdown", nil)
		if waitFor(2*time.Second, func() bool { return m.PID() == 0 }) {
			break
		}
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}
