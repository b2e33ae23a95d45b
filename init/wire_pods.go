package main

import (
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/network/mesh"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/services/workload/containerd"
	"github.com/keelson-os/keelson/services/workload/kubernetes"
)

func (w *wiring) podBridge() graph.Service {
	return podnet.Network{
		Reaper:   w.node.Reaper,
		Drivers:  w.machine.Devices,
		Settings: w.identity.PodRanges,
		Data:     w.machine.HostPaths,
		Uplink:   w.uplink.State,
		Ready:    w.podnet.Ready,
	}.Service()
}

func (w *wiring) podRoutes() graph.Service {
	return mesh.Mesh{
		Drivers:  w.machine.Devices,
		Settings: w.identity.PodRanges,
		Bridge:   w.podnet.Ready,
		Uplink:   w.uplink.State,
		Peers:    w.membership.Mesh,
	}.Service()
}

func (w *wiring) containerRuntime() graph.Service {
	return containerd.Containerd{
		Reaper:       w.node.Reaper,
		Logs:         w.node.logs,
		InNamespaces: w.node.InNamespaces,
		Drivers:      w.machine.Devices,
		Proxy:        w.config.Proxy,
		Data:         w.machine.Recoverable,
		PodNetwork:   w.podnet.Ready,
		Socket:       w.containerd.Socket,
	}.Service()
}

func (w *wiring) registries() graph.Service {
	return containerd.Registries(w.config.Registries)
}

func (w *wiring) imageCheck() graph.Service {
	return containerd.Scrubber(w.containerd.Socket)
}

func (w *wiring) stopFirstPods() graph.Service {
	return w.podStopper.First(w.containerd.Socket)
}

func (w *wiring) stopOtherPods() graph.Service {
	s := w.podStopper.Rest(w.membership.Cache, w.membership.Roles, w.containerd.Socket, w.shutdown.Guarded)
	if !w.node.InNamespaces {
		s.Watches = append(s.Watches, w.detach.Armed) // so that the pods have stopped before their volumes go
	}
	return s
}

func (w *wiring) kubernetesProcess() graph.Service {
	after := graph.Keys(
		w.hosts.Written,
		w.machine.Data,
		w.machine.Recoverable,
		w.podnet.Ready,
		w.shutdown.Guarded,
		w.firewall.Closed,
	)
	return kubernetes.Process{
		Reaper:           w.node.Reaper,
		Logs:             w.node.logs,
		BootID:           w.node.BootID,
		View:             w.node.view,
		Identity:         w.identity.Identity,
		MemberCache:      w.membership.Cache,
		Roles:            w.membership.Roles,
		Applier:          w.config.Applier,
		Settings:         w.config.Kubernetes,
		Proxy:            w.config.Proxy,
		Platform:         w.platform.Platform,
		Instance:         w.platform.Instance,
		DNS:              w.config.DNS,
		Network:          w.uplink.State,
		Declared:         w.rollout.Declared,
		RS256Since:       w.castore.RS256Since,
		Address:          w.uplink.Address,
		NodeAddresses:    w.kubecerts.Addresses,
		Credentials:      w.kubecerts.Dir,
		After:            after,
		Etcd:             w.etcd.Member,
		Relay:            w.apiproxy.Open,
		Containerd:       w.containerd.Socket,
		Shutdown:         w.podStopper,
		SetServiceRanges: w.rules.SetServiceRanges,
		SetPodPorts:      w.rules.SetPodPorts,
		InNamespaces:     w.node.InNamespaces,
	}.Service()
}
