package main

import (
	"net/netip"
	"sync/atomic"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/init/machine"
	"github.com/keelson-os/keelson/network/hosts"
	"github.com/keelson-os/keelson/network/mesh"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/api/metrics"
	"github.com/keelson-os/keelson/services/cluster/apiproxy"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/carotation"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/firewall"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/services/node/clock"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/services/workload/containerd"
	"github.com/keelson-os/keelson/services/workload/shutdown"
)

// values are the edges of the graph: what one service provides, and others need or watch.
type values struct {
	hardware machine.Values
	set      nodeconfig.Values

	// Every node has these by itself.
	archive    *graph.Value[logs.Archive]
	leases     *graph.Value[uplink.Leases]
	network    *graph.Value[uplink.State]
	address    *graph.Value[netip.Addr]
	seed       *graph.Value[identity.Search]
	self       *graph.Value[*identity.Identity]
	current    *graph.Value[*identity.Identity]
	names      *graph.Value[hosts.Names]
	podRanges  *graph.Value[podnet.Settings]
	epoch      *graph.Value[clock.Epoch]
	timeliness *graph.Value[clock.State]
	measured   *graph.Value[metrics.Source]

	// These come from its membership.
	book       *graph.Value[*membership.Cache]
	claim      *graph.Value[membership.Claim]
	duties     *graph.Value[membership.Roles]
	peerNames  *graph.Value[hosts.Peers]
	peerRanges *graph.Value[mesh.Peers]
	resolvable *graph.Value[hosts.Written]
	caller     *graph.Value[*peerapi.Node]
	relayed    *graph.Value[apiproxy.Open]
	leaves     *graph.Value[kubecerts.Dir]

	// These only a controller has.
	seated     *graph.Value[*identity.ControllerSecrets]
	etcdFolder *graph.Value[string]
	etcd       *graph.Value[etcd.Member]
	roots      *graph.Value[pki.PKI]
	store      *graph.Value[*membership.Store]
	revisions  *graph.Value[*configrollout.Store]
	declared   *graph.Value[kubelink.Declared]
	rotator    *graph.Value[carotation.Rotator]
	backups    *graph.Value[*backup.Source]

	// These are for pods.
	firewall   *firewall.Firewall
	based      *graph.Value[firewall.Guarded]
	closed     *graph.Value[firewall.Closed]
	podNetwork *graph.Value[podnet.Ready]
	containerd *graph.Value[containerd.Socket]
	guarded    *graph.Value[shutdown.Guarded]
	shutdown   *shutdown.Shutdown

	// The node API shares these with one service each. They are no edges: nothing waits for them.
	adoption identity.Adoption
	reached  configrollout.Confirmation
	applied  atomic.Int64
}

// newValues gives each the name that the graph's errors know it by.
func newValues(reaper *process.Reaper) *values {
	return &values{
		hardware: machine.NewValues(),
		set:      nodeconfig.NewValues(),

		archive:    graph.NewValue[logs.Archive]("saved logs"),
		leases:     graph.NewValue[uplink.Leases]("the cards' leases"),
		network:    graph.NewValue[uplink.State]("the network's settings"),
		address:    graph.NewValue[netip.Addr]("the node's address"),
		seed:       graph.NewValue[identity.Search]("the seed"),
		self:       graph.NewValue[*identity.Identity]("the identity"),
		current:    graph.NewValue[*identity.Identity]("the node's certificate"),
		names:      graph.NewValue[hosts.Names]("the node's names"),
		podRanges:  graph.NewValue[podnet.Settings]("the pod ranges"),
		epoch:      graph.NewValue[clock.Epoch]("the clock's epoch"),
		timeliness: graph.NewValue[clock.State]("the clock's state"),
		measured:   graph.NewValue[metrics.Source]("the metrics"),

		book:       graph.NewValue[*membership.Cache]("what is known of the cluster"),
		claim:      graph.NewValue[membership.Claim]("the claim to a seat"),
		duties:     graph.NewValue[membership.Roles]("the node's duties"),
		peerNames:  graph.NewValue[hosts.Peers]("the members' names"),
		peerRanges: graph.NewValue[mesh.Peers]("the members' pod ranges"),
		resolvable: graph.NewValue[hosts.Written]("the hosts file"),
		caller:     graph.NewValue[*peerapi.Node]("calls to other nodes"),
		relayed:    graph.NewValue[apiproxy.Open]("the way to the apiservers"),
		leaves:     graph.NewValue[kubecerts.Dir]("Kubernetes' credentials"),

		seated:     graph.NewValue[*identity.ControllerSecrets]("the seat"),
		etcdFolder: graph.NewValue[string]("etcd's folder"),
		etcd:       graph.NewValue[etcd.Member]("etcd"),
		roots:      graph.NewValue[pki.PKI]("the PKI"),
		store:      graph.NewValue[*membership.Store]("the membership in etcd"),
		revisions:  graph.NewValue[*configrollout.Store]("the configuration in etcd"),
		declared:   graph.NewValue[kubelink.Declared]("the revision in force"),
		rotator:    graph.NewValue[carotation.Rotator]("the roots in etcd"),
		backups:    graph.NewValue[*backup.Source]("backups"),

		firewall:   firewall.New(reaper.Run),
		based:      graph.NewValue[firewall.Guarded]("the firewall's base rules"),
		closed:     graph.NewValue[firewall.Closed]("the firewall"),
		podNetwork: graph.NewValue[podnet.Ready]("the pod network"),
		containerd: graph.NewValue[containerd.Socket]("containerd"),
		guarded:    graph.NewValue[shutdown.Guarded]("the pods' shutdown"),
		shutdown:   shutdown.NewShutdown(),
	}
}
