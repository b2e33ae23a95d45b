// Package machine is what differs between real hardware and a node in namespaces of a host's kernel.
package machine

import (
	"os"

	"github.com/keelson-os/keelson/base/console"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/services/node/bootkeys"
	"github.com/keelson-os/keelson/services/node/clock"
	"github.com/keelson-os/keelson/services/node/diskkeys"
	"github.com/keelson-os/keelson/services/node/disks"
	"github.com/keelson-os/keelson/services/node/hostpaths"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/mirrored"
	"github.com/keelson-os/keelson/services/node/platform"
	"github.com/keelson-os/keelson/services/node/power"
	"github.com/keelson-os/keelson/services/node/update"
	"github.com/keelson-os/keelson/storage/bootinfo"
	"github.com/keelson-os/keelson/storage/smart"
	"github.com/keelson-os/keelson/storage/volume"
)

// A Machine is what PID 1 runs on.
type Machine struct {
	Reaper  *process.Reaper
	Console *console.Console
	BootID  string
	// LinkType is what netlink calls its NICs.
	LinkType string
	Clock    clock.Adjuster
	Seed     identity.Source
	// InNamespaces says that it shares a host's kernel, and so has no cgroups, disks, drivers or clock of its own.
	InNamespaces bool
	// These are nil in namespaces.
	DiskKeys *diskkeys.Keys
	Disks    *disks.Set
	Slots    *update.Slots
	BootKeys *bootkeys.Machine
	Platform *platform.Tracker
	// Mirror is nil unless the system disk is one.
	Mirror *mirrored.Mirror

	DiskHealth *smart.Monitor
}

// New returns the machine that this process is PID 1 of.
func New() (Machine, error) {
	if os.Getenv(layout.InNamespaces) != "" {
		return inNamespaces()
	}
	return onHardware()
}

// Services returns those that provide the [Outputs].
func (m Machine) Services(v Outputs, store *logs.Store, button power.Switch) []graph.Service {
	forPods := hostpaths.Service(v.Devices, v.Data, v.HostPaths)
	if m.InNamespaces {
		return append(namespaceServices(v, button), forPods)
	}
	return append(m.hardwareServices(v, store, button), forPods)
}

// dataLinks are the symbolic links at the top of the data partition.
func dataLinks() map[string]string { return map[string]string{"run": "/run", "lock": "/run/lock"} }

// Outputs are those that the machine's own services provide.
type Outputs struct {
	// Devices is nil in namespaces, where the drivers are the host's.
	Devices     *graph.Value[*modules.Index]
	State, Data *graph.Value[volume.Mounted]
	HostPaths   *graph.Value[hostpaths.Mounted]
	BootInfo    *graph.Value[bootinfo.Info]
	// Recoverable is what each service needs that stores something of a user's.
	Recoverable *graph.Value[diskkeys.Recoverable]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		Devices:     graph.NewValue[*modules.Index]("devices"),
		State:       graph.NewValue[volume.Mounted]("the state partition"),
		Data:        graph.NewValue[volume.Mounted]("the data partition"),
		HostPaths:   graph.NewValue[hostpaths.Mounted]("the host paths"),
		BootInfo:    graph.NewValue[bootinfo.Info]("the boot info"),
		Recoverable: graph.NewValue[diskkeys.Recoverable]("the recovery token"),
	}
}
