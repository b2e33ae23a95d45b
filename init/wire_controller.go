package main

import (
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/carotation"
	"github.com/keelson-os/keelson/services/cluster/castore"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/controller"
	"github.com/keelson-os/keelson/services/cluster/disposal"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/etcd/maintenance"
	"github.com/keelson-os/keelson/services/cluster/vip"
	"github.com/keelson-os/keelson/services/cluster/volumebackup"
)

func (w *wiring) controllerSecrets() graph.Service {
	return controller.SecretsLoader{
		Archiver:          w.backups,
		MountEtcd:         w.node.Disks.MountEtcd,
		EtcdID:            w.membership.EtcdID,
		Identity:          w.identity.Current,
		Node:              w.peers.Node,
		ControllerSecrets: w.controller.Secrets,
	}.Service()
}

func (w *wiring) etcdDisk() graph.Service {
	return w.node.Disks.EtcdService(
		w.identity.Identity,
		graph.Keys(w.controller.Secrets, w.machine.Recoverable),
		w.config.EtcdDisk,
		w.disks.EtcdDir,
	)
}

func (w *wiring) etcdMember() graph.Service {
	return etcd.Etcd{
		Reaper:            w.node.Reaper,
		Logs:              w.node.logs,
		Identity:          w.identity.Identity,
		ControllerSecrets: w.controller.Secrets,
		MemberCache:       w.membership.Cache,
		Hosts:             w.hosts.Written,
		Dir:               w.disks.EtcdDir,
		Quota:             w.config.Quota,
		Address:           w.uplink.Address,
		Member:            w.etcd.Member,
		Revision:          &w.etcdRevision,
		Keep:              w.backups.Keep,
	}.Service()
}

func (w *wiring) etcdMaintenance() graph.Service {
	return maintenance.Maintenance{
		Identity:    w.identity.Identity,
		MemberCache: w.membership.Cache,
		Etcd:        w.etcd.Member,
	}.Service()
}

func (w *wiring) caStore() graph.Service {
	return castore.Service(layout.PKICache, w.controller.Secrets, w.etcd.Member, w.castore)
}

func (w *wiring) memberReconciler() graph.Service {
	return controller.MemberReconciler{
		Identity:          w.identity.Identity,
		ControllerSecrets: w.controller.Secrets,
		MemberCache:       w.membership.Cache,
		Etcd:              w.etcd.Member,
		PKI:               w.castore.PKI,
		Store:             w.controller.Store,
	}.Service()
}

func (w *wiring) disposal() graph.Service {
	return disposal.Disposer{
		Identity:    w.identity.Identity,
		MemberCache: w.membership.Cache,
		Members:     w.controller.Store,
		Config:      w.rollout.Store,
		PKI:         w.castore.PKI,
	}.Service()
}

func (w *wiring) configRollout() graph.Service {
	return configrollout.Driver{
		Identity:          w.identity.Identity,
		ControllerSecrets: w.controller.Secrets,
		MemberCache:       w.membership.Cache,
		Etcd:              w.etcd.Member,
		Settings:          w.config.Applier,
		Store:             w.rollout.Store,
		Declared:          w.rollout.Declared,
	}.Service()
}

func (w *wiring) caRotation() graph.Service {
	return carotation.Driver{
		ControllerSecrets: w.controller.Secrets,
		MemberCache:       w.membership.Cache,
		Etcd:              w.etcd.Member,
		Store:             w.controller.Store,
		PKI:               w.castore.PKI,
		Config:            w.rollout.Store,
		Rotator:           w.rotation.Rotator,
	}.Service()
}

func (w *wiring) scheduledBackups() graph.Service {
	return backup.Schedule{
		Archiver:          w.backups,
		OnTrial:           w.isOnTrial,
		Offer:             w.copier.Offer,
		EtcdDir:           w.disks.EtcdDir,
		Identity:          w.identity.Current,
		ControllerSecrets: w.controller.Secrets,
		MemberCache:       w.membership.Cache,
		Etcd:              w.etcd.Member,
		Store:             w.controller.Store,
		Config:            w.rollout.Store,
		Settings:          w.config.Backups,
		Proxy:             w.config.Proxy,
		Source:            w.backup.Source,
	}.Service()
}

func (w *wiring) volumeBackups() graph.Service {
	return volumebackup.Driver{
		States:      w.backup.Source,
		MemberCache: w.membership.Cache,
		Peers:       w.peers.Node,
		Etcd:        w.etcd.Member,
		PKI:         w.castore.PKI,
		Settings:    w.config.Backups,
		Proxy:       w.config.Proxy,
		Backups:     w.volumes.Backups,
	}.Service()
}

func (w *wiring) backupCopies() graph.Service {
	return w.copier.Service(w.peers.Node, w.controller.Secrets)
}

// isOnTrial reports whether the node runs an update that it may still take back. It may, until that is known.
func (w *wiring) isOnTrial() bool {
	if w.node.InNamespaces {
		return false
	}
	state := w.node.Slots.State()
	return state == nil || state.OnTrial
}

func (w *wiring) virtualIP() graph.Service {
	return vip.Service(w.config.Names, w.membership.Cache, w.uplink.Address, w.controller.Secrets)
}
