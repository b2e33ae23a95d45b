package nodeconfig

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/netip"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/platform"
	"github.com/keelson-os/keelson/storage/bootinfo"
)

// service is the state of the service "settings".
type service struct {
	out      Outputs
	self     *graph.Value[*identity.Identity]
	seed     *graph.Value[identity.Search]
	bootInfo *graph.Value[bootinfo.Info]
	instance *graph.Value[platform.Instance]
	logs     *logs.Store
	// opened says that an earlier run has read the settings. A later one must not fall back to older network settings.
	opened bool
}

// Service returns the service "settings". It only watches the identity, since a machine needs a network to get one.
func (o Outputs) Service(
	self *graph.Value[*identity.Identity],
	seed *graph.Value[identity.Search],
	bootInfo *graph.Value[bootinfo.Info],
	instance *graph.Value[platform.Instance],
	store *logs.Store,
) graph.Service {
	s := &service{out: o, self: self, seed: seed, bootInfo: bootInfo, instance: instance, logs: store}
	return graph.Service{
		Name:        "settings",
		Description: "Hands the node's part of the configuration to its services",
		Watches:     graph.Keys(self, seed, bootInfo, instance),
		Provides:    o.keys(),
		Run:         s.run,
	}
}

func (s *service) run(ctx context.Context) error {
	last := provided{}
	plans := &planner{out: s.out.Network, instance: s.instance, last: provided{}}
	if err := s.awaitIdentity(ctx, plans); err != nil {
		return err
	}
	// It keeps trying, since failing would withdraw the network, and with it the way to the node API.
	applier, err := graph.Persist(ctx, func() (*Applier, error) { return s.open(ctx, last, plans) })
	if err != nil {
		return err
	}
	s.opened = true
	s.out.Applier.Provide(ctx, applier)
	plans.follow(ctx)
	return nil
}

// awaitIdentity provides the early network settings while it waits. It also waits for the platform's, or the node
// might take an address from DHCP that it is not meant to have.
func (s *service) awaitIdentity(ctx context.Context, plans *planner) error {
	for range graph.Changes(ctx, s.self, s.seed, s.bootInfo, s.instance) {
		_, described := s.instance.Peek(ctx)
		if _, known := s.self.Peek(ctx); known && described {
			break
		}
		if !s.opened {
			plans.set(ctx, uplink.Plan{Network: earlyNetwork(ctx, s.seed, s.bootInfo)})
		}
	}
	return ctx.Err()
}

// open reads the settings. If that fails, it keeps the node reachable. If they are missing, it also lets etcd run where
// its data lies, so that package configrepair can fetch them. Nothing else runs on made-up settings.
func (s *service) open(ctx context.Context, last provided, plans *planner) (*Applier, error) {
	applier, err := Open(layout.Settings, func(now, good Assignment) { s.publish(ctx, last, plans, now, good) })
	if err == nil {
		return applier, nil
	}
	missing := errors.Is(err, fs.ErrNotExist)
	plans.set(ctx, uplink.Plan{Network: earlyNetwork(ctx, s.seed, s.bootInfo), Known: missing})
	if !missing {
		return nil, err
	}
	provide(ctx, last, s.out.EtcdDisk, linkedEtcdDisk())
	// Any other quota might be less than etcd's data. Its disk still limits it.
	provide(ctx, last, s.out.Quota, Quota(math.MaxInt64))
	return nil, fmt.Errorf("%w; waiting for the cluster's configuration", identity.MissingFile(layout.Settings))
}

func (s *service) publish(ctx context.Context, last provided, plans *planner, a, good Assignment) {
	for _, secret := range a.Secrets() {
		s.logs.Hide(string(secret))
	}
	subnet, _ := netip.ParsePrefix(a.Network.Subnet) // invalid if there is none
	plans.set(ctx, uplink.Plan{Network: a.Network.Network, Subnet: subnet, Known: true})
	provide(ctx, last, s.out.Kernel, a.Kernel)
	provide(ctx, last, s.out.Kubernetes, a.Kubernetes)
	provide(ctx, last, s.out.Proxy, a.Proxy)
	provide(ctx, last, s.out.Names, a.Names)
	provide(ctx, last, s.out.DNS, a.DNS)
	provide(ctx, last, s.out.Time, a.Time)
	provide(ctx, last, s.out.Registries, a.Registries)
	provide(ctx, last, s.out.Logs, a.Logs)
	provide(ctx, last, s.out.Metrics, a.Metrics)
	provide(ctx, last, s.out.Firewall, a.Firewall)
	provide(ctx, last, s.out.Disks, a.volumeDisks())
	provide(ctx, last, s.out.EtcdDisk, a.etcdDisk())
	provide(ctx, last, s.out.Backups, a.Backups.WithDefaults())
	provide(ctx, last, s.out.Quota, a.quota())
	provide(ctx, last, s.out.Watchdog, a.Watchdog)
	provide(ctx, last, s.out.Trim, !a.NoTrim)
	provide(ctx, last, s.out.DiskKeys, DiskKeys{Network: good.Network.Network, Require: a.Require})
}

// provided has the content that one run of the service last gave each value, as JSON.
type provided map[graph.Key]string

// provide gives a value its content, unless it has that already.
func provide[T any](ctx context.Context, last provided, value *graph.Value[T], content T) {
	text := string(encode(content))
	if last[value] != text {
		last[value] = text
		value.Provide(ctx, content)
	}
}
