// Package driver is what a local cluster asks of whatever runs its machines, and what those drivers share.
package driver

import (
	"context"
	"io"
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/cli/localcluster/lan"
)

// These files are in a machine's directory, whatever its driver.
const (
	// SeedFile is what the machine hands to Keelson at every boot. It is empty for a machine with no seed.
	SeedFile = "seed.json"
	// ConsoleFile is what the machine has printed since it was turned on.
	ConsoleFile = "console.log"
	// NetSocket is where the network fetches the machine's NIC.
	NetSocket = "net.sock"
)

// A Driver runs machines. It keeps no state but what is in their directories.
type Driver interface {
	// CheckHost names, in one line, what the host lacks to run machines.
	CheckHost() error
	// CheckOptions refuses the options that the driver would have to ignore. One that is zero is not asked for.
	CheckOptions(o Options) error
	// Probe finds out what machines of that disk image will lack. It calls say before a step that is slow.
	Probe(ctx context.Context, image string, say func(string)) (Limits, error)
	// Create gives a machine, whose directory exists, a disk that starts as a copy of the image. With "" it gets none.
	Create(ctx context.Context, m Machine, image string) error
	// Disk returns the file or directory that holds all that the machine has stored.
	Disk(m Machine) string
	// Start turns on a machine that is off.
	Start(ctx context.Context, m Machine, o Options) error
	// Process is the one that runs for as long as the machine is on. To kill it is to pull the plug.
	Process(m Machine) Daemon
	// PressPowerButton asks the machine to shut down. Early in a boot nothing listens.
	PressPowerButton(ctx context.Context, m Machine) error
	// NIC returns the NIC of a machine that is on, for [lan.LAN.Plug].
	NIC(m Machine) (io.ReadWriteCloser, error)
}

// Limits are what a driver's machines lack on this host. A new cluster's configuration allows for them.
type Limits struct {
	// Emulated says that machines are many times slower than the host.
	Emulated bool
	// NoWireGuard says that machines share a kernel which lacks WireGuard.
	NoWireGuard bool
}

// A Machine is what a driver knows of a machine.
type Machine struct {
	Name string
	Host lan.Host
	// Dir is its directory, which is in the cluster's.
	Dir string
}

// File returns the path of a file in the machine's directory.
func (m Machine) File(name string) string { return filepath.Join(m.Dir, name) }

// Options hold for one run of a machine.
type Options struct {
	MemoryMiB int
	// Clock, unless it is zero, is what the hardware clock shows in place of the host's time.
	Clock time.Time
	// Say takes one line for the user, about how the machine is run.
	Say func(string)
}
