// Package link holds what PID 1 and the kubernetes process say to each other.
// It imports nothing of Kubernetes, so that PID 1 can import it.
package link

import (
	"net/netip"

	"github.com/keelson-os/keelson/services/credentials"
	"github.com/keelson-os/keelson/services/graph"
)

// The services of the kubernetes process.
const (
	APIServer         = "apiserver"
	Scheduler         = "scheduler"
	ControllerManager = "controller-manager"
	Kubelet           = "kubelet"
	Node              = "node"
	Proxy             = "proxy"
	DNS               = "dns"
)

// Services lists what the process runs, in order, with or without pods.
func Services(pods bool) []string {
	if !pods {
		return []string{APIServer, Scheduler, ControllerManager, DNS}
	}
	return []string{APIServer, Scheduler, ControllerManager, Kubelet, Node, Proxy, DNS}
}

// StartsOnce reports whether upstream cannot start a service twice in one
// process. To restart it, the process is restarted.
func StartsOnce(service string) bool {
	return service == APIServer || service == Kubelet || service == Proxy
}

// The services of PID 1 that the process depends on. It runs a stand-in under
// each name, so that edges lead to the real one when the graphs are merged.
const (
	Consensus  = "consensus"
	Containerd = "containerd"
)

// Config is fixed for the life of the process.
type Config struct {
	NodeName, BootID                        string
	Address                                 netip.Addr
	PodRange, ClusterPodRange, ServiceRange netip.Prefix
	Credentials                             credentials.Dir
	Slowdown                                int
	// Pods is false where there is no container runtime, and so no kubelet.
	Pods bool
}

// Down is a message from PID 1. One field is set; in the first it is Config.
type Down struct {
	Config *Config `json:",omitempty"`
	// Endpoint reports on Consensus or Containerd.
	Endpoint *Endpoint `json:",omitempty"`
	Restart  string    `json:",omitempty"`
}

// An Endpoint is where a service of PID 1 answers, or "" while it does not.
type Endpoint struct{ Service, Address string }

// Up is a message to PID 1, sent whenever a service changes.
type Up struct{ Statuses []graph.Status }
