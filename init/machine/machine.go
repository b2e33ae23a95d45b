// Package machine is what differs between real hardware and the harness. The
// build tag "harness" picks the second.
package machine

import (
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/services/clock"
	"github.com/keelson-os/keelson/services/console"
	"github.com/keelson-os/keelson/services/custody"
	"github.com/keelson-os/keelson/services/disks"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/nameplate"
	"github.com/keelson-os/keelson/services/process"
	"github.com/keelson-os/keelson/services/slots"
	"github.com/keelson-os/keelson/storage/volume"
)

// A Machine is what PID 1 runs on.
type Machine struct {
	Reaper  *process.Reaper
	Console *console.Console
	BootID  string
	// LinkType is what netlink calls its network cards.
	LinkType string
	Clock    clock.Adjuster
	Seed     identity.Source
	RunsPods bool
	// These are nil on a machine with no disks of its own.
	Custody *custody.Custody
	Disks   *disks.Shelf
	Slots   *slots.Slots
}

// Values are those that the machine's own services provide.
type Values struct {
	Devices     *graph.Value[*modules.Index]
	State, Data *graph.Value[volume.Mounted]
	Plate       *graph.Value[nameplate.Plate]
	// Recoverable is what each service needs that stores something of a user's.
	Recoverable *graph.Value[custody.Recoverable]
}

// NewValues returns the values for one graph.
func NewValues() Values {
	return Values{
		Devices:     graph.NewValue[*modules.Index]("devices"),
		State:       graph.NewValue[volume.Mounted]("the state partition"),
		Data:        graph.NewValue[volume.Mounted]("the data partition"),
		Plate:       graph.NewValue[nameplate.Plate]("the nameplate"),
		Recoverable: graph.NewValue[custody.Recoverable]("the recovery token"),
	}
}
