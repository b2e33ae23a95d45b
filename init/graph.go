package main

import (
	"slices"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/network/hosts"
	"github.com/keelson-os/keelson/network/mesh"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/api/metrics"
	"github.com/keelson-os/keelson/services/api/nodeapi"
	"github.com/keelson-os/keelson/services/cluster/apiproxy"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/backup/salvage"
	"github.com/keelson-os/keelson/services/cluster/carotation"
	"github.com/keelson-os/keelson/services/cluster/castore"
	"github.com/keelson-os/keelson/services/cluster/configrepair"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/controller"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/etcd/maintenance"
	"github.com/keelson-os/keelson/services/cluster/firewall"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/services/cluster/recovery"
	"github.com/keelson-os/keelson/services/cluster/vip"
	"github.com/keelson-os/keelson/services/node/clock"
	"github.com/keelson-os/keelson/services/node/crashes"
	"github.com/keelson-os/keelson/services/node/extras"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/logforward"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/services/node/sysctls"
	"github.com/keelson-os/keelson/services/workload/containerd"
	"github.com/keelson-os/keelson/services/workload/kubernetes"
	"github.com/keelson-os/keelson/services/workload/reserved"
)

// services is the boot sequence. The order is only for the reader: each
// service starts as soon as the values that it needs are there.
func (n node) services() ([]graph.Service, error) {
	v := newValues(n.Reaper)
	added, err := extras.Services(n.Reaper, n.logs, v.hardware.Data, v.hardware.Recoverable, v.self, v.address)
	return slices.Concat(
		n.Services(v.hardware, n.logs, n.power), // ephemeral storage, drivers and the disk
		n.alone(v),
		n.member(v),
		n.controller(v),
		n.follower(v),
		n.installed(v),
		n.podHost(v),
		added,
		[]graph.Service{n.kubernetes(v), n.nodeAPI(v)},
	), err
}

// alone brings up the network, and finds out who the node is and what it is set to. Only joining needs another node.
func (n node) alone(v *values) []graph.Service {
	return []graph.Service{
		logs.Save(n.logs, layout.Logs, n.BootID, v.hardware.Data, v.archive),
		v.firewall.Base(v.hardware.Devices, v.based),
		uplink.Uplink{
			LinkType:   n.LinkType,
			ResolvConf: layout.ResolvConf,
			Devices:    v.hardware.Devices,
			Guarded:    v.based,
			Plan:       v.set.Network,
			State:      v.leases,
		}.Service(),
		n.Seed.Service(v.hardware.Devices, v.seed),
		identity.Keeper{
			Source:      n.Seed,
			Adoption:    &v.adoption,
			Announce:    n.Console.Say,
			Join:        peerapi.Joiner(),
			OnBootstrap: nodeconfig.Bootstrap,
			Prepare:     recovery.Finish,
			State:       v.hardware.State,
			Seed:        v.seed,
			Identity:    v.self,
			Names:       v.names,
			Pods:        v.podRanges,
		}.Service(),
		identity.Trusted(v.self, v.current),
		v.set.Service(v.self, v.seed, v.hardware.BootInfo, n.logs),
		n.DiskKeys.RecoveryToken(v.self, v.hardware.Recoverable),
		n.DiskKeys.OwnerKeys(v.self, v.hardware.Recoverable, v.book),
		n.DiskKeys.Service(v.self, v.hardware.Recoverable, v.set.DiskKeys),
		n.Disks.Service(v.self, v.hardware.Recoverable, v.set.Disks),
		logforward.Service(n.logs, v.self, v.set.Logs),
		metrics.Service(v.current, v.set.Metrics, v.measured),
		sysctls.Service(v.hardware.Devices, v.set.Kernel),
		uplink.Choose(v.leases, v.network, v.address),
		clock.Clock[*peerapi.Node]{Controllers: v.caller, Adjuster: n.Clock, Floor: n.release.Built,
			Network: v.leases, Settings: v.set.Time, Epoch: v.epoch, State: v.timeliness}.Service(),
	}
}

// member learns who else belongs to the cluster, and connects to its controllers.
func (n node) member(v *values) []graph.Service {
	return []graph.Service{
		membership.Keeper{
			Identity:    v.self,
			Network:     v.network,
			MemberCache: v.book,
			Claim:       v.claim,
			Roles:       v.duties,
			Hosts:       v.peerNames,
			Mesh:        v.peerRanges,
		}.Service(),
		hosts.Service(layout.Hosts, v.names, v.address, v.peerNames, v.resolvable),
		peerapi.ClientService(n.BootID, v.self, v.book, v.caller),
	}
}

// controller runs etcd and what is kept in it. Without a seat, all that needs one is off, and the node is a worker.
func (n node) controller(v *values) []graph.Service {
	keeper := backup.NewKeeper(n.Reaper, n.release)
	onTrial := func() bool { return n.Slots != nil && (n.Slots.State() == nil || n.Slots.State().OnTrial) }
	return []graph.Service{
		controller.Holder{
			Keeper:            keeper,
			MountEtcd:         n.Disks.MountEtcd,
			Claim:             v.claim,
			Identity:          v.current,
			Node:              v.caller,
			ControllerSecrets: v.seated,
		}.Service(),
		n.Disks.EtcdService(v.self, graph.Keys(v.seated, v.hardware.Recoverable), v.set.EtcdDisk, v.etcdFolder),
		etcd.Etcd{
			Reaper:            n.Reaper,
			Logs:              n.logs,
			Identity:          v.self,
			ControllerSecrets: v.seated,
			MemberCache:       v.book,
			Hosts:             v.resolvable,
			Dir:               v.etcdFolder,
			Quota:             v.set.Quota,
			Address:           v.address,
			Member:            v.etcd,
			Revision:          &v.applied,
			Keep:              keeper.Keep,
		}.Service(),
		maintenance.Maintenance{Identity: v.self, MemberCache: v.book, Etcd: v.etcd}.Service(),
		castore.Service(layout.PKICache, v.seated, v.etcd, v.roots),
		controller.MemberReconciler{
			Identity:          v.self,
			ControllerSecrets: v.seated,
			MemberCache:       v.book,
			Etcd:              v.etcd,
			PKI:               v.roots,
			Store:             v.store,
		}.Service(),
		configrollout.Driver{
			Identity:          v.self,
			ControllerSecrets: v.seated,
			MemberCache:       v.book,
			Etcd:              v.etcd,
			Holder:            v.set.Holder,
			Store:             v.revisions,
			Declared:          v.declared,
		}.Service(),
		carotation.Driver{ControllerSecrets: v.seated, MemberCache: v.book, Etcd: v.etcd,
			Store: v.store, PKI: v.roots, Config: v.revisions, Rotator: v.rotator}.Service(),
		backup.Schedule{
			Keeper:            keeper,
			OnTrial:           onTrial,
			EtcdDir:           v.etcdFolder,
			Identity:          v.current,
			ControllerSecrets: v.seated,
			MemberCache:       v.book,
			Etcd:              v.etcd,
			Store:             v.store,
			Config:            v.revisions,
			Settings:          v.set.Backups,
			Proxy:             v.set.Proxy,
			Source:            v.backups,
		}.Service(),
		vip.Service(v.set.Names, v.book, v.address, v.seated),
	}
}

// follower serves other nodes, and takes from a controller, which may be this node, its configuration, its roots and Kubernetes' credentials.
func (n node) follower(v *values) []graph.Service {
	return []graph.Service{
		peerapi.API{
			Node:              v.caller,
			ControllerSecrets: v.seated,
			Store:             v.store,
			PKI:               v.roots,
			Config:            v.revisions,
			Names:             v.set.Names,
		}.Service(),
		configrollout.Puller[*peerapi.Node]{Statuses: n.view.Statuses, Confirmation: &v.reached, Identity: v.self,
			Holder: v.set.Holder, MemberCache: v.book, Source: v.caller, Store: v.revisions}.Service(),
		configrepair.Repair{
			Peers:             v.caller,
			Network:           v.set.Network,
			ControllerSecrets: v.seated,
			Etcd:              v.etcd,
		}.Service(),
		carotation.Participant{
			Services:          n.view,
			Current:           v.current,
			Peers:             v.caller,
			ControllerSecrets: v.seated,
			Rotator:           v.rotator,
		}.Service(),
		apiproxy.Service(v.book, v.duties, v.relayed),
		kubecerts.Synthesiser[*peerapi.Node]{
			Identity:          v.current,
			ControllerSecrets: v.seated,
			Roles:             v.duties,
			Address:           v.address,
			Epoch:             v.epoch,
			Network:           v.network,
			Names:             v.set.Names,
			PKI:               v.roots,
			Signer:            v.caller,
			Dir:               v.leaves,
		}.Service(
			layout.KubeCredentials,
		),
	}
}

// installed needs a kernel and disks of the node's own. It reports crashes, judges an update that is on trial,
// and keeps resources for the system.
func (n node) installed(v *values) []graph.Service {
	if n.InNamespaces {
		return nil
	}
	n.Slots.Say, n.DiskKeys.Say = n.say, n.say
	evidence := crashes.NewEvidence(n.BootID)
	return []graph.Service{
		crashes.Keeper{Evidence: evidence, Dir: layout.Crashes,
			Devices: v.hardware.Devices, State: v.hardware.State}.Service(),
		n.Slots.Service(v.hardware.Devices, evidence, n.view.Statuses, n.power),
		reserved.Service(n.Disks.System.Path, v.hardware.Data, v.duties),
		salvage.Keeper{Release: n.release, Identity: v.current, ControllerSecrets: v.seated, MemberCache: v.book,
			Config: v.revisions, EtcdDir: v.etcdFolder}.Service(),
	}
}

// podHost prepares what the kubelet needs.
func (n node) podHost(v *values) []graph.Service {
	devices, data := v.hardware.Devices, v.hardware.Data
	return []graph.Service{
		v.firewall.Service(firewall.Values{Drivers: devices, Identity: v.self, MemberCache: v.book,
			Settings: v.set.Firewall, Closed: v.closed}),
		podnet.Network{
			Reaper:   n.Reaper,
			Drivers:  devices,
			Settings: v.podRanges,
			Data:     data,
			Uplink:   v.network,
			Ready:    v.podNetwork,
		}.Service(),
		mesh.Mesh{
			Drivers:  devices,
			Settings: v.podRanges,
			Bridge:   v.podNetwork,
			Uplink:   v.network,
			Peers:    v.peerRanges,
		}.Service(),
		containerd.Containerd{
			Reaper:       n.Reaper,
			Logs:         n.logs,
			InNamespaces: n.InNamespaces,
			Drivers:      devices,
			Proxy:        v.set.Proxy,
			Data:         v.hardware.Recoverable,
			PodNetwork:   v.podNetwork,
			Socket:       v.containerd,
		}.Service(),
		containerd.Registries(v.set.Registries),
		containerd.Scrubber(v.containerd),
		v.shutdown.First(v.containerd),
		v.shutdown.Rest(v.book, v.duties, v.containerd, v.guarded),
	}
}

// kubernetes is the one process of all of Kubernetes' components.
func (n node) kubernetes(v *values) graph.Service {
	after := graph.Keys(v.resolvable, v.hardware.Data, v.hardware.Recoverable, v.podNetwork, v.guarded, v.closed)
	return kubernetes.Process{
		Reaper:           n.Reaper,
		Logs:             n.logs,
		BootID:           n.BootID,
		View:             n.view,
		Identity:         v.self,
		MemberCache:      v.book,
		Roles:            v.duties,
		Holder:           v.set.Holder,
		Settings:         v.set.Kubernetes,
		Proxy:            v.set.Proxy,
		Network:          v.network,
		Declared:         v.declared,
		Address:          v.address,
		Credentials:      v.leaves,
		After:            after,
		Etcd:             v.etcd,
		Relay:            v.relayed,
		Containerd:       v.containerd,
		Shutdown:         v.shutdown,
		SetServiceRanges: v.firewall.SetServiceRanges,
		InNamespaces:     n.InNamespaces,
	}.Service()
}

// nodeAPI only watches, so that it answers whatever else is broken.
func (n node) nodeAPI(v *values) graph.Service {
	return nodeapi.API{
		Release:      n.release,
		BootID:       n.BootID,
		Services:     n.view,
		Logs:         n.logs,
		Power:        n.power,
		Announce:     n.Console.Say,
		DiskKeys:     n.DiskKeys,
		Slots:        n.Slots,
		BootKeys:     n.BootKeys,
		Reaper:       n.Reaper,
		InNamespaces: n.InNamespaces,
		Adoption:     &v.adoption,
		Confirmation: &v.reached,
		EtcdRevision: &v.applied,
		BootInfo:     v.hardware.BootInfo,
		Archive:      v.archive,
		Seed:         v.seed,
		Identity:     v.self,
		Current:      v.current,
		Settings:     v.set.Holder,
		Network:      v.leases,
		Uplink:       v.network,
		Clock:        v.timeliness,
		Metrics:      v.measured,
		Peers:        v.caller,
		Containerd:   v.containerd,
		Etcd:         v.etcd,
		PKI:          v.roots,
		Store:        v.store,
		Config:       v.revisions,
		Rotator:      v.rotator,
		Backups:      v.backups,
	}.Service()
}
