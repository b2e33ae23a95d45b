package main

import (
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/keelson-os/keelson/init/machine"
	"github.com/keelson-os/keelson/kubernetes/link"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/network/hosts"
	"github.com/keelson-os/keelson/network/mesh"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/release"
	"github.com/keelson-os/keelson/services/backup"
	"github.com/keelson-os/keelson/services/clock"
	"github.com/keelson-os/keelson/services/consensus"
	"github.com/keelson-os/keelson/services/credentials"
	"github.com/keelson-os/keelson/services/extras"
	"github.com/keelson-os/keelson/services/firewall"
	"github.com/keelson-os/keelson/services/forward"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/kubeproc"
	"github.com/keelson-os/keelson/services/logs"
	"github.com/keelson-os/keelson/services/membership"
	"github.com/keelson-os/keelson/services/metrics"
	"github.com/keelson-os/keelson/services/nodeapi"
	"github.com/keelson-os/keelson/services/peers"
	"github.com/keelson-os/keelson/services/pki"
	"github.com/keelson-os/keelson/services/pki/pkistore"
	"github.com/keelson-os/keelson/services/pods"
	"github.com/keelson-os/keelson/services/power"
	"github.com/keelson-os/keelson/services/refound"
	"github.com/keelson-os/keelson/services/relay"
	"github.com/keelson-os/keelson/services/reserve"
	"github.com/keelson-os/keelson/services/rollout"
	"github.com/keelson-os/keelson/services/rotation"
	"github.com/keelson-os/keelson/services/runtime"
	"github.com/keelson-os/keelson/services/seat"
	"github.com/keelson-os/keelson/services/settings"
	"github.com/keelson-os/keelson/services/steward"
	"github.com/keelson-os/keelson/services/tuning"
	"github.com/keelson-os/keelson/services/upkeep"
	"github.com/keelson-os/keelson/services/virtualip"
)

// node is what PID 1 has before any service runs.
type node struct {
	machine.Machine
	release release.Release
	logs    *logs.Store
	power   power.Switch
	view    *kubeproc.View
}

// services is the boot sequence. The order is only for the reader: each
// service starts as soon as the values that it needs are there.
func (n node) services() ([]graph.Service, error) {
	hardware := machine.NewValues()
	devices, state, data := hardware.Devices, hardware.State, hardware.Data
	var (
		archive    = graph.NewValue[logs.Archive]("saved logs")
		leases     = graph.NewValue[uplink.Leases]("the cards' leases")
		network    = graph.NewValue[uplink.State]("the network's settings")
		address    = graph.NewValue[netip.Addr]("the node's address")
		seed       = graph.NewValue[identity.Search]("the seed")
		self       = graph.NewValue[*identity.Identity]("the identity")
		current    = graph.NewValue[*identity.Identity]("the node's certificate")
		rotator    = graph.NewValue[rotation.Rotator]("the roots in etcd")
		names      = graph.NewValue[hosts.Names]("the node's names")
		podRanges  = graph.NewValue[podnet.Settings]("the pod ranges")
		epoch      = graph.NewValue[clock.Epoch]("the clock's epoch")
		timeliness = graph.NewValue[clock.State]("the clock's state")
		book       = graph.NewValue[*membership.Book]("what is known of the cluster")
		claim      = graph.NewValue[membership.Claim]("the claim to a seat")
		duties     = graph.NewValue[membership.Duties]("the node's duties")
		peerNames  = graph.NewValue[hosts.Peers]("the members' names")
		peerRanges = graph.NewValue[mesh.Peers]("the members' pod ranges")
		resolvable = graph.NewValue[hosts.Written]("the hosts file")
		caller     = graph.NewValue[*peers.Node]("calls to other nodes")
		seated     = graph.NewValue[*identity.Seat]("the seat")
		etcdFolder = graph.NewValue[string]("etcd's folder")
		etcd       = graph.NewValue[consensus.Member]("etcd")
		roots      = graph.NewValue[pki.PKI]("the PKI")
		store      = graph.NewValue[*membership.Store]("the membership in etcd")
		relayed    = graph.NewValue[relay.Open]("the way to the apiservers")
		leaves     = graph.NewValue[credentials.Dir]("Kubernetes' credentials")
		revisions  = graph.NewValue[*rollout.Store]("the configuration in etcd")
		declared   = graph.NewValue[link.Declared]("the revision in force")
		measured   = graph.NewValue[metrics.Source]("the metrics")
		backups    = graph.NewValue[*backup.Source]("backups")
		applied    = &atomic.Int64{}
		set        = settings.NewValues()
		reached    = &rollout.Confirmation{}
		adoption   = &identity.Adoption{}
	)
	all := append(n.Services(hardware, n.logs, n.power),
		logs.Save(n.logs, layout.Logs, n.BootID, data, archive),
		uplink.Uplink{LinkType: n.LinkType, ResolvConf: layout.ResolvConf, Devices: devices, Plan: set.Network, State: leases}.Service(),
		n.Seed.Service(devices, seed),
		identity.Keeper{Source: n.Seed, Adoption: adoption, Announce: n.Console.Say, Join: peers.Joiner(), Founded: settings.Found, Prepare: refound.Finish,
			State: state, Seed: seed, Identity: self, Names: names, Pods: podRanges}.Service(),
		identity.Trusted(self, current),
		set.Service(self, seed, hardware.Plate, n.logs),
		n.Disks.Service(self, set.Disks),
		forward.Service(n.logs, self, set.Logs),
		metrics.Service(current, set.Metrics, measured),
		tuning.Service(devices, set.Kernel),
		uplink.Choose(leases, network, address),
		clock.Clock[*peers.Node]{Controllers: caller, Adjuster: n.Clock, Floor: n.release.Built, Network: leases, Settings: set.Time, Epoch: epoch, State: timeliness}.Service(),
		membership.Keeper{Identity: self, Network: network, Book: book, Claim: claim, Duties: duties, Hosts: peerNames, Mesh: peerRanges}.Service(),
		hosts.Service(layout.Hosts, names, address, peerNames, resolvable),
		peers.Follower(n.BootID, self, book, caller),

		// Without a seat, all that needs one is off, and the node is a worker.
		seat.Service(claim, current, caller, seated),
		n.Disks.EtcdService(self, seated, set.EtcdDisk, etcdFolder),
		consensus.Etcd{Reaper: n.Reaper, Logs: n.logs, Identity: self, Seat: seated, Book: book, Hosts: resolvable, Folder: etcdFolder, Quota: set.Quota,
			Address: address, Member: etcd, Revision: applied}.Service(),
		upkeep.Upkeep{Identity: self, Book: book, Etcd: etcd, Folder: etcdFolder}.Service(),
		pkistore.Service(layout.PKICache, seated, etcd, roots),
		steward.Steward{Identity: self, Seat: seated, Book: book, Etcd: etcd, PKI: roots, Store: store}.Service(),
		rollout.Driver{Identity: self, Seat: seated, Book: book, Etcd: etcd, Holder: set.Holder, Store: revisions, Declared: declared}.Service(),
		rotation.Driver{RunsPods: n.RunsPods, Seat: seated, Book: book, Etcd: etcd, Store: store, PKI: roots, Config: revisions, Rotator: rotator}.Service(),
		backup.Schedule{Release: n.release, Identity: current, Seat: seated, Book: book, Etcd: etcd, Store: store, Config: revisions, Settings: set.Backups, Proxy: set.Proxy, Source: backups}.Service(),
		virtualip.Service(set.Names, book, address, seated),

		peers.API{Node: caller, Seat: seated, Store: store, PKI: roots, Config: revisions, Names: set.Names}.Service(),
		rollout.Puller[*peers.Node]{Statuses: n.view.Statuses, Confirmation: reached, Identity: self, Holder: set.Holder, Book: book, Source: caller, Store: revisions}.Service(),
		rotation.Follower{Services: n.view, Current: current, Peers: caller, Seat: seated, Rotator: rotator}.Service(),
		relay.Service(book, duties, relayed),
		credentials.Synthesiser[*peers.Node]{Identity: current, Seat: seated, Duties: duties, Address: address, Epoch: epoch, Network: network, Names: set.Names,
			PKI: roots, Signer: caller, Dir: leaves}.Service(layout.KubeCredentials),
	)

	if n.Slots != nil {
		n.Slots.Say = n.say
		all = append(all, n.Slots.Service(devices, n.view.Statuses, n.power), n.Custody.Service(self, data, set.Custody))
	}

	var containerd *graph.Value[runtime.Socket]
	beforeKubernetes := graph.Keys(resolvable, data)
	if n.RunsPods {
		podNetwork, guarded := graph.NewValue[podnet.Ready]("the pod network"), graph.NewValue[pods.Guarded]("the pods' shutdown")
		containerd = graph.NewValue[runtime.Socket]("containerd")
		closed := graph.NewValue[firewall.Closed]("the firewall")
		beforeKubernetes = append(beforeKubernetes, podNetwork, guarded, closed)
		all = append(all,
			firewall.Firewall{Reaper: n.Reaper, Drivers: devices, Identity: self, Book: book, Settings: set.Firewall, Closed: closed}.Service(),
			podnet.Network{Reaper: n.Reaper, Drivers: devices, Settings: podRanges, Data: data, Uplink: network, Ready: podNetwork}.Service(),
			mesh.Mesh{Drivers: devices, Settings: podRanges, Bridge: podNetwork, Uplink: network, Peers: peerRanges}.Service(),
			runtime.Containerd{Reaper: n.Reaper, Logs: n.logs, Drivers: devices, Proxy: set.Proxy, Data: data, PodNetwork: podNetwork, Socket: containerd}.Service(),
			runtime.Registries(set.Registries),
			runtime.Scrubber(containerd),
			reserve.Service(n.Disks.System.Path, data, duties),
			pods.Service(book, duties, containerd, guarded),
		)
	}

	added, err := extras.Services(n.Reaper, n.logs, data, self, address)
	return append(slices.Concat(all, added),
		kubeproc.Process{Reaper: n.Reaper, Logs: n.logs, BootID: n.BootID, View: n.view, Identity: self, Book: book, Duties: duties,
			Holder: set.Holder, Settings: set.Kubernetes, Proxy: set.Proxy, Network: network, Declared: declared,
			Address: address, Credentials: leaves, After: beforeKubernetes, Etcd: etcd, Relay: relayed, Containerd: containerd}.Service(),
		nodeapi.API{Release: n.release, BootID: n.BootID, Services: n.view, Logs: n.logs, Power: n.power, Adoption: adoption, Seed: seed, Identity: self,
			Announce: n.Console.Say, Custody: n.Custody, Slots: n.Slots, Reaper: n.Reaper, EtcdRevision: applied, Backups: backups,
			Current: current, Rotator: rotator, Confirmation: reached, Settings: set.Holder, Config: revisions, Uplink: network, Metrics: measured,
			Network: leases, Clock: timeliness, Plate: hardware.Plate, Etcd: etcd, Archive: archive, Peers: caller, Store: store, PKI: roots, Containerd: containerd}.Service(),
	), err
}
