package main

import (
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/configrepair"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/services/cluster/recovery"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

func (w *wiring) seed() graph.Service {
	return w.node.Seed.Service(w.machine.Devices, w.identity.Seed)
}

func (w *wiring) nodeIdentity() graph.Service {
	return identity.Provider{
		Source:      w.node.Seed,
		Adoption:    &w.adoption,
		Platform:    w.node.Platform,
		Announce:    w.node.Console.Say,
		Join:        peerapi.Joiner(w.node.release),
		OnBootstrap: nodeconfig.Bootstrap,
		Prepare:     recovery.Finish,
		State:       w.machine.State,
		Seed:        w.identity.Seed,
		Identity:    w.identity.Identity,
		Names:       w.identity.Names,
		Pods:        w.identity.PodRanges,
	}.Service()
}

func (w *wiring) nodeCertificate() graph.Service {
	return identity.Trusted(w.identity.Identity, w.identity.Current)
}

func (w *wiring) storedConfig() graph.Service {
	return w.config.Service(w.identity.Identity, w.identity.Seed, w.machine.BootInfo, w.platform.Instance, w.node.logs)
}

func (w *wiring) pulledConfig() graph.Service {
	return configrollout.Puller[*peerapi.Node]{
		Statuses:     w.node.view.Statuses,
		Confirmation: &w.confirmation,
		Identity:     w.identity.Identity,
		Settings:     w.config.Applier,
		MemberCache:  w.membership.Cache,
		Source:       w.peers.Node,
		Store:        w.rollout.Store,
	}.Service()
}

func (w *wiring) configRepair() graph.Service {
	return configrepair.Repair{
		Peers:             w.peers.Node,
		Network:           w.config.Network,
		ControllerSecrets: w.controller.Secrets,
		Etcd:              w.etcd.Member,
	}.Service()
}
