package namespaces

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/cli/localcluster/driver"
)

const (
	rootsDir = "roots"
	rootLink = "root"
	diskDir  = "disk"
	// isOn is what the monitor prints once the node's init runs. It is a protocol: do not reword it.
	isOn = "the machine is on"
)

// Driver is the [driver.Driver] of machines in namespaces.
type Driver struct{ program string }

// New returns the driver. The program is the keelson command.
func New(program string) driver.Driver { return Driver{program} }

// CheckOptions refuses a size of memory and a clock, since a machine has the host's.
func (Driver) CheckOptions(o driver.Options) error {
	if o.MemoryMiB != 0 {
		return errors.New("machines in namespaces share the host's memory; " +
			"--memory and --worker-memory need the driver qemu")
	}
	if !o.Clock.IsZero() {
		return errors.New("machines in namespaces have the host's clock; --clock needs the driver qemu")
	}
	return nil
}

// Probe asks the host's kernel for WireGuard.
func (Driver) Probe(context.Context, string, func(string)) (driver.Limits, error) {
	return driver.Limits{NoWireGuard: !HasWireGuard()}, nil
}

// Create unpacks the image's root, unless another machine has it, and makes empty directories for the partitions.
func (d Driver) Create(ctx context.Context, m driver.Machine, image string) error {
	if image == "" {
		return errors.New("a machine in namespaces needs an image")
	}
	image, err := filepath.Abs(image)
	if err != nil {
		return err
	}
	return d.run(ctx, m.Dir, actionCreate, image)
}

// Disk is a directory.
func (Driver) Disk(m driver.Machine) string { return m.File(diskDir) }

// Process is the monitor.
func (Driver) Process(m driver.Machine) driver.Daemon { return driver.Daemon(m.File("monitor")) }

// Start returns once the node's init runs. The machine shares the host's memory and clock, whatever the options say.
func (d Driver) Start(_ context.Context, m driver.Machine, o driver.Options) error {
	o.Say("powering on, in namespaces")
	if err := d.startMonitor(m); err != nil {
		return fmt.Errorf("start %s in namespaces: %w", m.Name, err)
	}
	return nil
}

func (d Driver) startMonitor(m driver.Machine) error {
	if err := m.ClearLastRun(); err != nil {
		return err
	}
	monitor := d.Process(m)
	if err := d.startHelper(monitor.Start, actionMonitor, m.Name, m.Host.MAC().String()); err != nil {
		return err
	}
	return monitor.Await(func() bool { return strings.Contains(monitor.Output(), isOn) })
}

// PressPowerButton sends the monitor the signal that the node takes for its button.
func (d Driver) PressPowerButton(_ context.Context, m driver.Machine) error {
	pid := d.Process(m).PID()
	if pid == 0 {
		return nil
	}
	return unix.Kill(pid, unix.SIGPWR)
}

// RemoveAll is [os.RemoveAll] for a directory that may hold the disks of machines which are off. If the caller's own
// rights are not enough, it has the program, which is the keelson command, take those of the nodes' users.
func RemoveAll(program, dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return Driver{program}.run(context.Background(), filepath.Dir(dir), actionRemove, filepath.Base(dir))
}
