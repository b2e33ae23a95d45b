//go:build harness

package machine

import (
	"context"
	"crypto/rand"
	"net/netip"
	"os"

	"github.com/keelson-os/keelson/harness/inside"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/services/console"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/logs"
	"github.com/keelson-os/keelson/services/nameplate"
	"github.com/keelson-os/keelson/services/power"
	"github.com/keelson-os/keelson/services/process"
	"github.com/keelson-os/keelson/storage/mounts"
	"github.com/keelson-os/keelson/storage/volume"
)

// New returns the machine that this process is PID 1 of.
func New() (Machine, error) {
	if err := inside.Enter(); err != nil {
		return Machine{}, err
	}
	return Machine{
		Reaper: process.NewReaper(""), Console: console.New(os.Stdout), BootID: rand.Text(), LinkType: inside.LinkType, Clock: inside.Clock{},
		Seed: func(context.Context) ([]byte, error) { return os.ReadFile(inside.SeedFile) },
	}, nil
}

func addDNSAddress() error {
	if err := podnet.AddDNSAddress(netip.MustParseAddr(layout.DNSAddress)); err != nil {
		return err
	}
	return podnet.AddDNSAddress(netip.MustParseAddr(layout.DNSAddress6))
}

// Services has folders for disks, and no drivers to load.
func (Machine) Services(v Values, _ *logs.Store, _ power.Switch) []graph.Service {
	ephemeral := graph.NewValue[mounts.Ephemeral]("ephemeral storage")
	return []graph.Service{
		mounts.Service(mounts.Scratch(), addDNSAddress, ephemeral),
		{Name: "devices", Needs: graph.Keys(ephemeral), Provides: graph.Keys(v.Devices, v.State, v.Data, v.Plate), Run: func(ctx context.Context) error {
			v.Devices.Provide(ctx, nil)
			v.State.Provide(ctx, volume.Mounted{})
			v.Data.Provide(ctx, volume.Mounted{})
			v.Plate.Provide(ctx, nameplate.Plate{})
			return nil
		}},
	}
}
