package main

import (
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/node/trim"
)

func (w *wiring) watchdogSettings() graph.Service {
	return w.node.watchdog.Service(w.machine.Devices, w.config.Watchdog)
}

func (w *wiring) trimming() graph.Service {
	return trim.Service(w.machine.Data, w.config.Trim)
}
