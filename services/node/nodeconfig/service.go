package nodeconfig

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/storage/bootinfo"
)

// Outputs are the parts of the assignment in force. Each is provided again only when it changes.
type Outputs struct {
	Holder     *graph.Value[*Holder]
	Network    *graph.Value[uplink.Plan]
	Kernel     *graph.Value[Kernel]
	Kubernetes *graph.Value[Kubernetes]
	Proxy      *graph.Value[Proxy]
	Names      *graph.Value[Names]
	Time       *graph.Value[config.Time]
	Registries *graph.Value[Registries]
	Logs       *graph.Value[config.Logs]
	Metrics    *graph.Value[config.Metrics]
	Firewall   *graph.Value[Firewall]
	Disks      *graph.Value[[]config.Disk]
	EtcdDisk   *graph.Value[config.Disk]
	DiskKeys   *graph.Value[DiskKeys]
	Backups    *graph.Value[config.Backups]
	Quota      *graph.Value[Quota]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		graph.NewValue[*Holder](
			"the settings",
		),
		graph.NewValue[uplink.Plan]("the network's plan"),
		graph.NewValue[Kernel]("the kernel's settings"),
		graph.NewValue[Kubernetes](
			"Kubernetes' settings",
		),
		graph.NewValue[Proxy]("the HTTP proxy"),
		graph.NewValue[Names]("the apiserver's names"),
		graph.NewValue[config.Time]("the time servers"),
		graph.NewValue[Registries]("the registries"),
		graph.NewValue[config.Logs](
			"the log collectors",
		),
		graph.NewValue[config.Metrics]("the scrapers' token"),
		graph.NewValue[Firewall]("the operator's rules"),
		graph.NewValue[[]config.Disk](
			"the disks for volumes",
		),
		graph.NewValue[config.Disk]("the disk for etcd"),
		graph.NewValue[DiskKeys]("the nameplate's settings"),
		graph.NewValue[config.Backups]("the backups' schedule"),
		graph.NewValue[Quota]("etcd's quota"),
	}
}

// Service is the service "settings". It only watches the identity, since a machine needs a network to get one.
func (v Outputs) Service(
	self *graph.Value[*identity.Identity],
	seed *graph.Value[identity.Search],
	plate *graph.Value[bootinfo.Info],
	store *logs.Store,
) graph.Service {
	opened := false
	return graph.Service{
		Name:    "settings",
		Watches: graph.Keys(self, seed, plate),
		Provides: graph.Keys(
			v.Holder,
			v.Network,
			v.Kernel,
			v.Kubernetes,
			v.Proxy,
			v.Names,
			v.Time,
			v.Registries,
			v.Logs,
			v.Metrics,
			v.Firewall,
			v.Disks,
			v.EtcdDisk,
			v.DiskKeys,
			v.Backups,
			v.Quota,
		),
		Run: func(ctx context.Context) error {
			shown := map[graph.Key]string{}
			for range graph.Changes(ctx, self, seed, plate) {
				if _, known := self.Peek(ctx); known {
					break
				}
				if !opened {
					provide(ctx, shown, v.Network, uplink.Plan{Network: lastNetwork(ctx, seed, plate)})
				}
			}
			if err := ctx.Err(); err != nil {
				return err
			}
			// To fail would withdraw the network, and with it the way to the node API.
			holder, err := graph.Persist(ctx, func() (*Holder, error) {
				holder, err := Open(layout.Settings, v.publisher(ctx, shown, store))
				if err != nil {
					return nil, v.standIn(ctx, shown, lastNetwork(ctx, seed, plate), err)
				}
				return holder, nil
			})
			if err != nil {
				return err
			}
			opened = true
			v.Holder.Provide(ctx, holder)
			return nil
		},
	}
}

// lastNetwork is what a node goes by until it has read its settings: the nameplate's, or else the seed's, or else DHCP.
func lastNetwork(
	ctx context.Context, seed *graph.Value[identity.Search], plate *graph.Value[bootinfo.Info],
) config.Network {
	last, _ := plate.Peek(ctx)
	if search, done := seed.Peek(ctx); done && search.Err == nil && same(last.Network, config.Network{}) {
		return search.Seed.Network(identity.Hardware())
	}
	return last.Network
}

// standIn keeps a node reachable whose settings did not open, and returns what is wrong. If they are missing, it also
// lets etcd run where its data lies, so that package repair can fetch them. Nothing else runs on made-up settings.
func (v Outputs) standIn(ctx context.Context, shown map[graph.Key]string, network config.Network, failure error) error {
	missing := errors.Is(failure, fs.ErrNotExist)
	provide(ctx, shown, v.Network, uplink.Plan{Network: network, Known: missing})
	if !missing {
		return failure
	}
	provide(ctx, shown, v.EtcdDisk, linkedDisk())
	provide(ctx, shown, v.Quota, Quota(math.MaxInt64)) // any other might be less than the data; etcd's disk limits it
	return errors.New(identity.Missing(layout.Settings) + "; waiting for the cluster's configuration")
}

// linkedDisk returns the further disk that etcd's data lies on, or the zero one.
func linkedDisk() config.Disk {
	folder, err := os.Readlink(layout.EtcdData)
	if err != nil {
		return config.Disk{}
	}
	return config.Disk{Name: filepath.Base(filepath.Dir(folder)), Use: config.ForEtcd}
}

// StandIn returns the network and the disk that a node goes by while its settings are missing, and whether they are.
func StandIn(
	ctx context.Context, seed *graph.Value[identity.Search], plate *graph.Value[bootinfo.Info],
) (a Assignment, missing bool) {
	if _, err := os.Stat(layout.Settings); !errors.Is(err, fs.ErrNotExist) {
		return Assignment{}, false
	}
	a.Network.Network = lastNetwork(ctx, seed, plate)
	if disk := linkedDisk(); disk.Name != "" {
		a.Disks = []config.Disk{disk}
	}
	return a, true
}

func (v Outputs) publisher(
	ctx context.Context, shown map[graph.Key]string, store *logs.Store,
) func(current, good Assignment) {
	return func(a, good Assignment) {
		for _, secret := range a.Secrets() {
			store.Hide(string(secret))
		}
		subnet, _ := netip.ParsePrefix(a.Network.Subnet) // invalid if there is none
		provide(ctx, shown, v.Network, uplink.Plan{Network: a.Network.Network, Subnet: subnet, Known: true})
		provide(ctx, shown, v.Kernel, a.Kernel)
		provide(ctx, shown, v.Kubernetes, a.Kubernetes)
		provide(ctx, shown, v.Proxy, a.Proxy)
		provide(ctx, shown, v.Names, a.Names)
		provide(ctx, shown, v.Time, a.Time)
		provide(ctx, shown, v.Registries, a.Registries)
		provide(ctx, shown, v.Logs, a.Logs)
		provide(ctx, shown, v.Metrics, a.Metrics)
		provide(ctx, shown, v.Firewall, a.Firewall)
		provide(ctx, shown, v.Disks, a.volumeDisks())
		provide(ctx, shown, v.EtcdDisk, a.etcdDisk())
		provide(ctx, shown, v.Backups, a.Backups.WithDefaults())
		provide(ctx, shown, v.Quota, a.quota())
		provide(ctx, shown, v.DiskKeys, DiskKeys{good.Network.Network, a.Require})
	}
}

func provide[T any](ctx context.Context, shown map[graph.Key]string, value *graph.Value[T], content T) {
	if text := string(encode(content)); shown[value] != text {
		shown[value] = text
		value.Provide(ctx, content)
	}
}
