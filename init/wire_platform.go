package main

import "github.com/keelson-os/keelson/base/graph"

func (w *wiring) detectedPlatform() graph.Service {
	return w.platform.Service()
}
