// Package leases keeps the links' DHCP leases on the state partition, and tells the DHCP clients the node's name.
//
// It is a service of its own because "network" has to work without that partition, and is not degraded without it.
package leases

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/network/dhcp"
	"github.com/keelson-os/keelson/network/hosts"
	"github.com/keelson-os/keelson/services/node/clock"
)

var format = atomicfile.Format[[]dhcp.Record]{Name: "keelson-leases", Version: 1}

// Keeper is the service "leases".
type Keeper struct {
	Path   string
	Memory *dhcp.Memory

	// Mounted says that Path can be read.
	Mounted graph.Key
	Names   *graph.Value[hosts.Names]
	// Clock is provided again after each step of the clock.
	Clock *graph.Value[clock.State]
}

// Service returns the service. It never fails, since a node can do without its file.
func (k Keeper) Service() graph.Service {
	return graph.Service{
		Name:        "leases",
		Description: "Keeps DHCP leases for the next boot",
		Needs:       graph.Keys(k.Mounted),
		Watches:     graph.Keys(k.Names, k.Clock),
		Run:         k.run,
	}
}

func (k Keeper) run(ctx context.Context) error {
	saved, err := format.Load(k.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		graph.Log(ctx).Warn("cannot read the last leases: " + err.Error())
		saved = nil
	}
	mayWrite := !errors.Is(err, atomicfile.ErrNewer)
	values := graph.Source(ctx, k.Names, k.Clock)
	news := values.Changed()
	k.tell(ctx)
	k.Memory.Restore(saved)
	graph.Ready(ctx)
	for {
		changed := k.Memory.Changed()
		if records := k.Memory.Records(); mayWrite && !slices.EqualFunc(records, saved, isSame) {
			if err := format.Save(k.Path, records); err != nil {
				graph.Log(ctx).Warn("cannot keep the leases: " + err.Error())
			} else {
				saved = records
			}
		}
		select {
		case <-changed:
		case <-news:
			news = values.Changed()
			k.tell(ctx)
		case <-ctx.Done():
			return nil
		}
	}
}

func (k Keeper) tell(ctx context.Context) {
	names, _ := k.Names.Peek(ctx)
	state, _ := k.Clock.Peek(ctx)
	k.Memory.Tell(dhcp.Facts{Hostname: names.Host, ClockLost: state.Lost})
}

// isSame overlooks the clock's small corrections, which are not worth a write.
func isSame(a, b dhcp.Record) bool {
	return a.Link == b.Link && a.Address == b.Address && a.Hostname == b.Hostname &&
		bytes.Equal(a.ACK, b.ACK) && a.Began.Sub(b.Began).Abs() < time.Second
}
