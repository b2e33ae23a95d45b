package main

import (
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/services/cluster/backup/salvage"
	"github.com/keelson-os/keelson/services/node/crashes"
	"github.com/keelson-os/keelson/services/node/sysctls"
	"github.com/keelson-os/keelson/services/workload/reserved"
)

func (w *wiring) savedLogs() graph.Service {
	return logs.Save(w.node.logs, layout.Logs, w.node.BootID, w.machine.Data, w.logs.Archive)
}

func (w *wiring) recoveryToken() graph.Service {
	return w.node.DiskKeys.RecoveryToken(w.identity.Identity, w.machine.Recoverable)
}

func (w *wiring) diskKeys() graph.Service {
	return w.node.DiskKeys.Service(w.identity.Identity, w.machine.Recoverable, w.config.DiskKeys)
}

func (w *wiring) furtherDisks() graph.Service {
	return w.node.Disks.Service(w.identity.Identity, w.machine.Recoverable, w.config.Disks)
}

func (w *wiring) sysctls() graph.Service {
	return sysctls.Service(w.machine.Devices, w.config.Kernel)
}

func (w *wiring) crashReports() graph.Service {
	return crashes.Recorder{
		Evidence: w.evidence,
		Dir:      layout.Crashes,
		Devices:  w.machine.Devices,
		State:    w.machine.State,
	}.Service()
}

func (w *wiring) updateTrial() graph.Service {
	return w.node.Slots.Service(w.machine.Devices, w.evidence, w.node.view.Statuses, w.node.power)
}

func (w *wiring) reservedResources() graph.Service {
	return reserved.Service(w.node.Disks.System.Drives, w.machine.Data, w.membership.Roles)
}

func (w *wiring) etcdDiskKeys() graph.Service {
	return salvage.KeySaver{
		Release:           w.node.release,
		Identity:          w.identity.Current,
		ControllerSecrets: w.controller.Secrets,
		MemberCache:       w.membership.Cache,
		Config:            w.rollout.Store,
		EtcdDir:           w.disks.EtcdDir,
	}.Service()
}
