package main

import (
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/node/udev"
	"github.com/keelson-os/keelson/services/workload/detach"
	"github.com/keelson-os/keelson/services/workload/iscsi"
	"github.com/keelson-os/keelson/services/workload/nfslocks"
)

func (w *wiring) blockDevices() graph.Service {
	return udev.Udev{
		Reaper:  w.node.Reaper,
		Logs:    w.node.logs,
		Drivers: w.machine.Devices,
		Mounted: w.machine.HostPaths,
		Running: w.udev.Running,
	}.Service()
}

func (w *wiring) iscsiInitiator() graph.Service {
	return iscsi.Initiator{
		Reaper:   w.node.Reaper,
		Logs:     w.node.logs,
		Drivers:  w.machine.Devices,
		Identity: w.identity.Identity,
		Writable: w.machine.HostPaths,
		Offered:  w.iscsi.Offered,
	}.Service()
}

func (w *wiring) nfsLocks() graph.Service {
	return nfslocks.Locks{
		Reaper:  w.node.Reaper,
		Logs:    w.node.logs,
		After:   graph.Keys(w.machine.Data, w.identity.Identity, w.firewall.Guarded),
		Offered: w.nfslocks.Offered,
	}.Service()
}

func (w *wiring) volumeCapture() graph.Service {
	return w.capturer.Service(
		w.identity.Identity,
		w.membership.Cache,
		w.config.Kubernetes,
		w.machine.Data,
		w.machine.Recoverable,
	)
}

func (w *wiring) volumeShutdown() graph.Service {
	return detach.Service(w.detach.Armed, w.udev.Running, w.iscsi.Offered, w.nfslocks.Offered)
}
