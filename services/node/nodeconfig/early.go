package nodeconfig

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/storage/bootinfo"
)

// earlyNetwork returns the network settings that a node uses until it has read its settings: those in the boot info,
// or else those in the seed. With neither it returns none, which means DHCP.
func earlyNetwork(
	ctx context.Context, seed *graph.Value[identity.Search], bootInfo *graph.Value[bootinfo.Info],
) config.Network {
	info, _ := bootInfo.Peek(ctx)
	search, searched := seed.Peek(ctx)
	if searched && search.Err == nil && same(info.Network, config.Network{}) {
		return search.Seed.Network(identity.Hardware())
	}
	return info.Network
}

// linkedEtcdDisk returns the further disk that etcd's data lies on, or the zero disk.
func linkedEtcdDisk() config.Disk {
	dir, err := os.Readlink(layout.EtcdData)
	if err != nil {
		return config.Disk{}
	}
	return config.Disk{Name: filepath.Base(filepath.Dir(dir)), Use: config.ForEtcd}
}

// StandIn reports whether the node's settings are missing. If so, it returns the network settings and the disk that the
// node uses in their place.
func StandIn(
	ctx context.Context, seed *graph.Value[identity.Search], bootInfo *graph.Value[bootinfo.Info],
) (a Assignment, missing bool) {
	if _, err := os.Stat(layout.Settings); !errors.Is(err, fs.ErrNotExist) {
		return Assignment{}, false
	}
	a.Network.Network = earlyNetwork(ctx, seed, bootInfo)
	if etcdDisk := linkedEtcdDisk(); etcdDisk.Name != "" {
		a.Disks = []config.Disk{etcdDisk}
	}
	return a, true
}
