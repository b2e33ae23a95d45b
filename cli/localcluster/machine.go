package localcluster

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/cli/localcluster/driver"
	"github.com/keelson-os/keelson/cli/localcluster/lan"
	"github.com/keelson-os/keelson/storage/disk"
)

// A Machine is a virtual machine, or a set of namespaces, that runs one node.
type Machine struct {
	Name string   `json:"name"`
	Host lan.Host `json:"host"`
	// Loopback is the address at which the host reaches its NodePorts, over TCP.
	Loopback netip.Addr `json:"loopback"`
	// NodeAPI and Kubernetes are where the host reaches those two servers.
	NodeAPI    netip.AddrPort `json:"nodeAPI"`
	Kubernetes netip.AddrPort `json:"kubernetes"`

	dir    string
	driver driver.Driver
}

// CheckImage reports whether a file is a whole disk image of Keelson's.
func CheckImage(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := disk.CheckImage(f); err != nil {
		return fmt.Errorf("%s is not a Keelson disk image: %w", path, err)
	}
	return nil
}

// Hardware returns the machine as its driver knows it.
func (m *Machine) Hardware() driver.Machine {
	return driver.Machine{Name: m.Name, Host: m.Host, Dir: m.dir}
}

func (m *Machine) process() driver.Daemon { return m.driver.Process(m.Hardware()) }

func (m *Machine) create(ctx context.Context, plan Plan) error {
	if err := os.Mkdir(m.dir, 0o700); err != nil {
		return err
	}
	if err := m.driver.Create(ctx, m.Hardware(), plan.Image); err != nil {
		return err
	}
	if err := growDisk(m.Disk(), plan.DiskBytes); err != nil {
		return err
	}
	return atomicfile.WriteFile(m.Hardware().File(driver.SeedFile), plan.Seed, 0o600)
}

// growDisk gives a disk that has never run at least that size. A directory has all the room of the host.
func growDisk(path string, size int64) error {
	if size == 0 {
		return nil
	}
	info, err := os.Stat(path)
	if err != nil || info.IsDir() || info.Size() >= size {
		return err
	}
	return os.Truncate(path, size)
}

// Disk returns the file or directory that holds all that the machine has stored.
func (m *Machine) Disk() string { return m.driver.Disk(m.Hardware()) }

// PID returns the ID of the host's process that is the machine, or 0 while it is off.
func (m *Machine) PID() int { return m.process().PID() }

// Complaints returns what that process has printed since the machine was last started.
func (m *Machine) Complaints() string { return m.process().Output() }

// Start turns the machine on, unless it is.
func (m *Machine) Start(ctx context.Context, o driver.Options) error {
	if m.PID() != 0 {
		return nil
	}
	return m.driver.Start(ctx, m.Hardware(), o)
}

// Cut pulls the plug.
func (m *Machine) Cut() error { return m.process().Kill() }

// Stop presses the power button, and waits for the machine to turn itself off.
// It presses again and again, since nothing listens early in a boot.
func (m *Machine) Stop(ctx context.Context) error {
	for m.PID() != 0 {
		err := m.driver.PressPowerButton(ctx, m.Hardware())
		if driver.WaitFor(2*time.Second, func() bool { return m.PID() == 0 }) {
			break
		}
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}
