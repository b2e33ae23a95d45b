// Package kubelink holds what PID 1 and the kubernetes process say to each other.
// It imports nothing of Kubernetes, so that PID 1 can import it.
package kubelink

import (
	"net/netip"
	"slices"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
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
	Policy            = "network-policy"
	Announcer         = "announcer"
	Volumes           = "volumes"
	ActiveController  = "lead"
	Addons            = "addons"
)

// Services lists what the process may run, in order.
func Services() []string {
	return []string{
		APIServer,
		Scheduler,
		ControllerManager,
		ActiveController,
		Addons,
		Kubelet,
		Node,
		Proxy,
		DNS,
		Policy,
		Announcer,
		Volumes,
	}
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
	Relay      = "relay"
	Membership = "membership"
	Rollout    = "rollout"
)

// Config is fixed for the life of the process.
type Config struct {
	nodeconfig.Kubernetes
	// Taints are for a Node that is being registered.
	Taints []config.Taint

	NodeName, BootID, ClusterDomain string
	// Address is the one on the LAN. NodeAddresses and the ranges have one entry for each of the cluster's families.
	Address                                    netip.Addr
	NodeAddresses                              []netip.Addr
	PodRanges, ClusterPodRanges, ServiceRanges []netip.Prefix
	LoadBalancerRanges                         []netip.Prefix
	Credentials                                kubecerts.Dir
	Slowdown                                   int
	// Worker is the role at the start of the process.
	Worker bool
	// InNamespaces says that the node shares a host's kernel, and has no cgroups or quotas.
	InNamespaces bool
	// These are false for what the configuration has switched off.
	PodNetwork, Proxy, DNS bool
}

// Off says why the process does not run a service, or is "".
func (c Config) Off(service string) string {
	switch {
	case c.ControlPlane == nil && slices.Contains([]string{APIServer, Scheduler, ControllerManager, ActiveController, Addons}, service):
		return "this node is not a controller"
	case service == Proxy && !c.Proxy, service == DNS && !c.DNS, service == Policy && !c.PodNetwork:
		return "the configuration switches it off"
	case service == Announcer && len(c.LoadBalancerRanges) == 0:
		return "the configuration has no range for load balancers"
	}
	return ""
}

// A Member is what the control plane needs to know of one.
type Member struct {
	KeyID string
	Roles []string
	// InTouch says that it is connected to this controller.
	InTouch bool
}

// Cluster is the membership, as this node sees it.
type Cluster struct {
	// Members are those that are accepted, by name.
	Members map[string]Member
	// Users are the IDs of those that are not revoked.
	Users []string
	// APIServers are the addresses of those that work, in the default family.
	APIServers []string
	// IsActive says that this is the one controller which writes down what follows from the rest.
	IsActive bool
}

// NodeMetadata are a Node's labels and taints.
type NodeMetadata struct {
	Labels map[string]string
	Taints []config.Taint
}

// Declared is what the lead controller is to keep in Kubernetes, of the revision in force.
type Declared struct {
	Revision int64
	Nodes    map[string]NodeMetadata
	Addons   []config.Addon
	Consent  Consent
}

// An Addon is the state of one: applied, waiting or failed.
type Addon struct{ Name, State, Detail string }

// A StopOrder has the node's pods by their UIDs. One with no priority and no sidecars is left out.
type StopOrder map[string]StopPlace

// A StopPlace is what decides when a pod and its containers are stopped at a shutdown.
type StopPlace struct {
	Priority int32
	// Sidecars are the names of its restartable init containers, in the order of their start.
	Sidecars []string
}

// Down is a message from PID 1. One field is set; in the first it is Config.
type Down struct {
	Config *Config `json:",omitempty"`
	// Endpoint reports on Consensus, Containerd or Relay.
	Endpoint *Endpoint `json:",omitempty"`
	Cluster  *Cluster  `json:",omitempty"`
	Declared *Declared `json:",omitempty"`
	Restart  string    `json:",omitempty"`
	// Hold asks that the kubelet start and stop no more containers. The answer is Held.
	Hold bool `json:",omitempty"`
}

// An Endpoint is where a service of PID 1 answers, or "" while it does not.
type Endpoint struct{ Service, Address string }

// Up is a message to PID 1. At most one field is set, and with none it says that there are no add-ons.
type Up struct {
	// Statuses come whenever a service changes.
	Statuses  []graph.Status
	Addons    []Addon
	StopOrder *StopOrder `json:",omitempty"`
	Held      bool       `json:",omitempty"`
	// ServiceRanges are those of the ServiceCIDR objects.
	ServiceRanges []netip.Prefix `json:",omitempty"`
}
