package main

import (
	"context"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/network/hosts"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/cluster/firewall"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/services/node/clock"
	"github.com/keelson-os/keelson/services/node/leases"
)

func (w *wiring) baseFirewall() graph.Service {
	return w.rules.Base(w.machine.Devices, w.firewall.Guarded)
}

func (w *wiring) links() graph.Service {
	sysfs := "/sys"
	if w.node.InNamespaces {
		sysfs = "" // its devices are the host's
	}
	return uplink.Uplink{
		Sysfs:      sysfs,
		LoadModule: func(ctx context.Context, name string) error { return w.machine.Devices.Get(ctx).Load(name) },
		LinkType:   w.node.LinkType,
		ResolvConf: layout.ResolvConf,
		Memory:     w.uplink.Memory,
		Devices:    w.machine.Devices,
		Guarded:    w.firewall.Guarded,
		Plan:       w.config.Network,
		State:      w.uplink.Leases,
	}.Service()
}

func (w *wiring) keptLeases() graph.Service {
	return leases.Keeper{
		Path:    layout.Leases,
		Memory:  w.uplink.Memory,
		Mounted: w.machine.State,
		Names:   w.identity.Names,
		Clock:   w.time.State,
	}.Service()
}

func (w *wiring) address() graph.Service {
	return uplink.Choose(w.uplink.Leases, w.uplink.State, w.uplink.Address)
}

func (w *wiring) clock() graph.Service {
	return clock.Clock[*peerapi.Node]{
		Controllers: w.peers.Node,
		Adjuster:    w.node.Clock,
		Floor:       w.node.release.Built,
		Network:     w.uplink.Leases,
		Settings:    w.config.Time,
		Epoch:       w.time.Epoch,
		State:       w.time.State,
	}.Service()
}

func (w *wiring) hostsFile() graph.Service {
	return hosts.Service(layout.Hosts, w.identity.Names, w.uplink.Address, w.membership.Hosts, w.hosts.Written)
}

func (w *wiring) fullFirewall() graph.Service {
	return w.rules.Service(firewall.Values{
		Drivers:     w.machine.Devices,
		Identity:    w.identity.Identity,
		MemberCache: w.membership.Cache,
		Platform:    w.platform.Platform,
		Settings:    w.config.Firewall,
		Closed:      w.firewall.Closed,
	})
}
