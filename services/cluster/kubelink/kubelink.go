// Package kubelink holds what PID 1 and the kubernetes process say to each other.
// It imports nothing of Kubernetes, so that PID 1 can import it.
package kubelink

import (
	"net/netip"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// Config is fixed for the life of the process.
type Config struct {
	nodeconfig.Kubernetes
	// Taints and PlatformLabels are the configuration's, for a Node that is being registered.
	Taints         []config.Taint
	PlatformLabels map[string]string
	Platform       config.Platform
	// Machine is as it was at the start. Changes come in [Down].
	Machine Machine

	NodeName, BootID, ClusterDomain string
	// Address is the one on the LAN. NodeAddresses and the ranges have one entry for each of the cluster's families.
	Address                                    netip.Addr
	NodeAddresses                              []netip.Addr
	PodRanges, ClusterPodRanges, ServiceRanges []netip.Prefix
	LoadBalancerRanges                         []netip.Prefix
	Credentials                                kubecerts.Dir
	Slowdown                                   int
	// Worker says that the node had that role when the process started.
	Worker bool
	// InNamespaces says that the node shares a host's kernel, and has no cgroups or quotas.
	InNamespaces bool
	// PodNetwork, Proxy and DNS are false for what the configuration has switched off.
	PodNetwork, Proxy, DNS bool
}

// UsualDNSAddress returns the tenth address of the Services' range, which by convention is that of kube-dns.
func (c Config) UsualDNSAddress() netip.Addr {
	address := c.ServiceRanges[0].Addr()
	for range 10 {
		address = address.Next()
	}
	return address
}

// A Member is what the control plane needs to know about a node.
type Member struct {
	KeyID string
	Roles []string
	// Connected says that it is connected to this controller.
	Connected bool
}

// Cluster is the membership, as this node sees it.
type Cluster struct {
	// Members are the nodes that are accepted, by name.
	Members map[string]Member
	// Users are the IDs of the users that are not revoked.
	Users []string
	// APIServers are the addresses of the apiservers that work, in the default family.
	APIServers []string
	// IsActive says that this is the active controller, which alone keeps Kubernetes in step with the membership.
	IsActive bool
}

// NodeMetadata are a Node's labels and taints.
type NodeMetadata struct {
	Labels map[string]string
	Taints []config.Taint
}

// Declared is the part of the revision in force that the active controller keeps in Kubernetes.
type Declared struct {
	Revision int64
	Nodes    map[string]NodeMetadata
	Addons   []config.Addon
	// Stored has the IDs of the manifests that are stored in pieces, by add-on. Those are empty in Addons, and are
	// fetched with [FetchManifest]. An ID changes whenever its manifest does.
	Stored  map[string]string
	Consent Consent
}

// An Addon is the state of an add-on: applied, waiting or failed.
type Addon struct{ Name, State, Detail string }

// An AddonReport has the states of all add-ons. It is empty on a controller that is not the active one.
type AddonReport struct{ States []Addon }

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
	Machine  *Machine  `json:",omitempty"`
	// DNS comes at the start, and at each change.
	DNS *nodeconfig.DNS `json:",omitempty"`
	// RS256Since is when the cluster began to sign tokens with RS256. Until it comes, they are signed with ES256.
	RS256Since time.Time `json:",omitzero"`
	// Hold asks that the kubelet start and stop no more containers. The answer is Held.
	Hold bool `json:",omitempty"`
}

// An Endpoint is where a service of PID 1 answers, or "" while it does not.
type Endpoint struct{ Service, Address string }

// Up is a message to PID 1. One field is set.
type Up struct {
	// Statuses come whenever a service changes.
	Statuses  []graph.Status `json:",omitempty"`
	Addons    *AddonReport   `json:",omitempty"`
	StopOrder *StopOrder     `json:",omitempty"`
	Held      bool           `json:",omitempty"`
	// ServiceRanges are those of the ServiceCIDR objects.
	ServiceRanges []netip.Prefix `json:",omitempty"`
	PodPorts      *PodPorts      `json:",omitempty"`
}
