//go:build harness

package main

import (
	"context"
	"crypto/rand"
	"os"

	"github.com/keelson-os/keelson/harness/inside"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/services/console"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/process"
	"github.com/keelson-os/keelson/storage/mounts"
	"github.com/keelson-os/keelson/storage/volume"
)

func newMachine() (machine, error) {
	if err := inside.Enter(); err != nil {
		return machine{}, err
	}
	return machine{
		reaper: process.NewReaper(""), console: console.New(os.Stdout), bootID: rand.Text(), linkType: inside.LinkType, clock: inside.Clock{},
		seed: func(context.Context) ([]byte, error) { return os.ReadFile(inside.SeedFile) },
	}, nil
}

// hardwareServices has folders for disks, and no drivers to load.
func (node) hardwareServices(h hardware) []graph.Service {
	ephemeral := graph.NewValue[mounts.Ephemeral]("ephemeral storage")
	return []graph.Service{
		mounts.Service(mounts.Scratch(), podnet.AddDNSAddress, ephemeral),
		{Name: "devices", Needs: graph.Keys(ephemeral), Provides: graph.Keys(h.devices, h.state, h.data), Run: func(ctx context.Context) error {
			h.devices.Provide(ctx, nil)
			h.state.Provide(ctx, volume.Mounted{})
			h.data.Provide(ctx, volume.Mounted{})
			return nil
		}},
	}
}
