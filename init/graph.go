package main

import (
	"net/netip"

	"github.com/keelson-os/keelson/init/machine"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/network/hosts"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/release"
	"github.com/keelson-os/keelson/services/clock"
	"github.com/keelson-os/keelson/services/consensus"
	"github.com/keelson-os/keelson/services/credentials"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/kubeproc"
	"github.com/keelson-os/keelson/services/logs"
	"github.com/keelson-os/keelson/services/nodeapi"
	"github.com/keelson-os/keelson/services/pki"
	"github.com/keelson-os/keelson/services/pki/pkistore"
	"github.com/keelson-os/keelson/services/pods"
	"github.com/keelson-os/keelson/services/power"
	"github.com/keelson-os/keelson/services/runtime"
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
func (n node) services() []graph.Service {
	hardware := machine.NewValues()
	devices, state, data := hardware.Devices, hardware.State, hardware.Data
	var (
		archive    = graph.NewValue[logs.Archive]("saved logs")
		network    = graph.NewValue[uplink.State]("the network's settings")
		address    = graph.NewValue[netip.Addr]("the node's address")
		seed       = graph.NewValue[identity.Search]("the seed")
		self       = graph.NewValue[*identity.Identity]("the identity")
		names      = graph.NewValue[hosts.Names]("the node's names")
		ranges     = graph.NewValue[podnet.Ranges]("the pod ranges")
		epoch      = graph.NewValue[clock.Epoch]("the clock's epoch")
		timeliness = graph.NewValue[clock.State]("the clock's state")
		resolvable = graph.NewValue[hosts.Written]("the hosts file")
		etcd       = graph.NewValue[consensus.Member]("etcd")
		roots      = graph.NewValue[pki.PKI]("the PKI")
		leaves     = graph.NewValue[credentials.Dir]("Kubernetes' credentials")
		adoption   = &identity.Adoption{}
	)
	all := append(n.Services(hardware, n.logs, n.power),
		logs.Save(n.logs, layout.Logs, n.BootID, data, archive),
		uplink.Uplink{LinkType: n.LinkType, ResolvConf: layout.ResolvConf, Devices: devices, State: network, Address: address}.Service(),
		n.Seed.Service(devices, seed),
		identity.Keeper{Source: n.Seed, Adoption: adoption, Announce: n.Console.Say, State: state, Seed: seed, Identity: self, Names: names, Ranges: ranges}.Service(),
		clock.Clock{Adjuster: n.Clock, Floor: n.release.Built, Network: network, Identity: self, Epoch: epoch, State: timeliness}.Service(),
		hosts.Service(layout.Hosts, names, address, resolvable),
		consensus.Service(n.Reaper, n.logs, self, resolvable, etcd),
		pkistore.Service(layout.PKICache, self, etcd, roots),
		credentials.Synthesiser{Identity: self, PKI: roots, Address: address, Epoch: epoch, Dir: leaves}.Service(layout.KubeCredentials),
	)

	var containerd *graph.Value[runtime.Socket]
	beforeKubernetes := graph.Keys(resolvable, data)
	if n.RunsPods {
		podNetwork, guarded := graph.NewValue[podnet.Ready]("the pod network"), graph.NewValue[pods.Guarded]("the pods' shutdown")
		containerd = graph.NewValue[runtime.Socket]("containerd")
		beforeKubernetes = append(beforeKubernetes, podNetwork, guarded)
		all = append(all,
			podnet.Network{Reaper: n.Reaper, Drivers: devices, Ranges: ranges, Uplink: network, Ready: podNetwork}.Service(),
			runtime.Containerd{Reaper: n.Reaper, Logs: n.logs, Drivers: devices, Identity: self, Data: data, PodNetwork: podNetwork, Socket: containerd}.Service(),
			pods.Service(containerd, guarded),
		)
	}

	return append(all,
		kubeproc.Process{Reaper: n.Reaper, Logs: n.logs, BootID: n.BootID, View: n.view,
			Identity: self, Address: address, Credentials: leaves, After: beforeKubernetes, Etcd: etcd, Containerd: containerd}.Service(),
		nodeapi.API{Release: n.release, BootID: n.BootID, Services: n.view, Logs: n.logs, Power: n.power, Adoption: adoption,
			Seed: seed, Identity: self, Network: network, Clock: timeliness, State: state, Archive: archive, PKI: roots, Containerd: containerd}.Service(),
	)
}
