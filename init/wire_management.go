package main

import (
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/api/metrics"
	"github.com/keelson-os/keelson/services/api/nodeapi"
	"github.com/keelson-os/keelson/services/node/extras"
	"github.com/keelson-os/keelson/services/node/logforward"
)

func (w *wiring) nodeAPI() graph.Service {
	return nodeapi.API{
		Release:      w.node.release,
		BootID:       w.node.BootID,
		Services:     w.node.view,
		Logs:         w.node.logs,
		Power:        w.node.power,
		Announce:     w.node.Console.Say,
		DiskKeys:     w.node.DiskKeys,
		Slots:        w.node.Slots,
		Mirror:       w.node.Mirror,
		BootKeys:     w.node.BootKeys,
		DiskHealth:   w.node.DiskHealth,
		Reaper:       w.node.Reaper,
		InNamespaces: w.node.InNamespaces,
		Adoption:     &w.adoption,
		Confirmation: &w.confirmation,
		EtcdRevision: &w.etcdRevision,
		BootInfo:     w.machine.BootInfo,
		Archive:      w.logs.Archive,
		Seed:         w.identity.Seed,
		Identity:     w.identity.Identity,
		Current:      w.identity.Current,
		Settings:     w.config.Applier,
		Network:      w.uplink.Leases,
		Uplink:       w.uplink.State,
		Clock:        w.time.State,
		Platform:     w.platform.Platform,
		Described:    w.platform.Instance,
		Metrics:      w.api.Metrics,
		Peers:        w.peers.Node,
		Containerd:   w.containerd.Socket,
		Etcd:         w.etcd.Member,
		PKI:          w.castore.PKI,
		Store:        w.controller.Store,
		Config:       w.rollout.Store,
		Rotator:      w.rotation.Rotator,
		Backups:      w.backup.Source,

		VolumeBackups: w.volumes.Backups,
	}.Service()
}

func (w *wiring) metricsEndpoint() graph.Service {
	return metrics.Service(w.identity.Current, w.config.Metrics, w.api.Metrics)
}

func (w *wiring) logForwarding() graph.Service {
	return logforward.Service(w.node.logs, w.identity.Identity, w.config.Logs)
}

func (w *wiring) extras() ([]graph.Service, error) {
	return extras.Services(
		w.node.Reaper,
		w.node.logs,
		w.machine.HostPaths,
		w.machine.Recoverable,
		w.identity.Identity,
		w.uplink.Address,
	)
}
