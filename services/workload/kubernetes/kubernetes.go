// Package kubernetes supervises the kubernetes process from PID 1, and shows its
// services as part of the node's graph.
package kubernetes

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/network/floating"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/cluster/apiproxy"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/services/node/platform"
	"github.com/keelson-os/keelson/services/workload/containerd"
	"github.com/keelson-os/keelson/services/workload/shutdown"
)

// Name is the name of the service and of its process.
const Name = nodeconfig.KubernetesService

const grace = 15 * time.Second

// Process is the service "kubernetes".
type Process struct {
	Reaper       *process.Reaper
	Logs         *logs.Store
	BootID       string
	View         *View
	InNamespaces bool
	// SetServiceRanges is told the ranges of the ServiceCIDR objects.
	SetServiceRanges func([]netip.Prefix)
	// SetPodPorts is told the ports of the pods on the node's network.
	SetPodPorts func(kubelink.PodPorts)

	Identity      *graph.Value[*identity.Identity]
	MemberCache   *graph.Value[*membership.Cache]
	Roles         *graph.Value[membership.Roles]
	Address       *graph.Value[netip.Addr]
	NodeAddresses *graph.Value[kubecerts.NodeAddresses]
	Credentials   *graph.Value[kubecerts.Dir]
	Applier       *graph.Value[*nodeconfig.Applier]
	Settings      *graph.Value[nodeconfig.Kubernetes]
	Proxy         *graph.Value[nodeconfig.Proxy]
	Platform      *graph.Value[config.Platform]
	// After lists further needs, whose content the process does not read.
	After      []graph.Key
	Instance   *graph.Value[platform.Instance]
	Etcd       *graph.Value[etcd.Member]
	Relay      *graph.Value[apiproxy.Address]
	Network    *graph.Value[uplink.State]
	Declared   *graph.Value[kubelink.Declared]
	DNS        *graph.Value[nodeconfig.DNS]
	RS256Since *graph.Value[time.Time]
	Containerd *graph.Value[containerd.Socket]
	Shutdown   *shutdown.Shutdown
}

// Service also lists the process's own services in the view, where they wait until it runs.
func (p Process) Service() graph.Service {
	p.View.expect(kubelink.Services())
	needs := graph.Keys(p.Identity, p.MemberCache, p.Roles, p.Address, p.Credentials, p.Applier, p.Settings, p.Proxy)
	return graph.Service{
		Name:        Name,
		Description: "Runs the process that holds all of Kubernetes' components",
		Reason:      reason.KubernetesProcessFailed,
		Needs:       slices.Concat(needs, graph.Keys(p.Platform, p.NodeAddresses), p.After),
		Watches:     graph.Keys(p.Etcd, p.Relay, p.Network, p.Declared, p.DNS, p.RS256Since, p.Containerd, p.Instance),
		Provides:    graph.Keys(p.Shutdown.Kubelet),
		StopTimeout: grace + 5*time.Second,
		Run:         p.run,
	}
}

func (p Process) run(ctx context.Context) error {
	if p.Roles.Get(ctx).ControlPlane && p.Settings.Get(ctx).ControlPlane == nil {
		graph.Trouble(ctx, reason.AwaitingControlPlane.New("waiting for the control plane's settings"))
		return nil
	}
	p.awaitInstance(ctx)
	child := process.Child[kubelink.Down, kubelink.Up]{
		Name:  Name,
		Alias: "kubelet", // Longhorn deploys no CSI driver unless it finds a program of that name
		Log:   Name,
		Path:  layout.Kubernetes,
		Env:   p.environment(ctx),
		Grace: grace,
		Talk:  p.talk,
	}
	err := child.Supervise(ctx, p.Reaper, p.Logs)
	releaseErr := p.releaseStaleAddresses(ctx)
	return errors.Join(err, releaseErr)
}

// releaseStaleAddresses gives up the load balancers' addresses if the node has left the cluster, or their ranges have
// changed. Otherwise they stay, so that traffic goes on while the process restarts.
func (p Process) releaseStaleAddresses(ctx context.Context) error {
	isMember := p.MemberCache.Get(ctx).View().Refusal() == ""
	configured := p.Applier.Get(ctx).Current().Kubernetes.LoadBalancerCIDRs
	if isMember && slices.Equal(p.Settings.Get(ctx).LoadBalancerCIDRs, configured) {
		return nil
	}
	return floating.Hold(ctx, p.config(ctx).LoadBalancerRanges, nil, p.Address.Get(ctx))
}

// environment keeps the apiserver's calls to kubelets from going through a proxy.
func (p Process) environment(ctx context.Context) []string {
	network, _ := p.Network.Peek(ctx)
	direct := ranges.Strings(network.Addresses)
	for _, r := range p.MemberCache.Get(ctx).View().Records {
		if !ranges.Contain(network.Addresses, r.Address) {
			direct = append(direct, r.Address.String())
		}
		if r.IPv6.IsValid() && !ranges.Contain(network.Addresses, r.IPv6) {
			direct = append(direct, r.IPv6.String())
		}
	}
	return p.Proxy.Get(ctx).Environment(direct...)
}

func (p Process) config(ctx context.Context) kubelink.Config {
	id, address := p.Identity.Get(ctx), p.Address.Get(ctx)
	k := id.Cluster.Kubernetes
	self := p.MemberCache.Get(ctx).View().Members[id.Name]
	own := p.Settings.Get(ctx)
	if !p.Roles.Get(ctx).ControlPlane {
		own.ControlPlane = nil
	}
	instance, _ := p.Instance.Peek(ctx)
	return kubelink.Config{
		Kubernetes:         own,
		Taints:             p.Applier.Get(ctx).Current().Taints,
		PlatformLabels:     p.Applier.Get(ctx).Current().PlatformLabels,
		Platform:           p.Platform.Get(ctx),
		Machine:            machineOf(instance),
		ClusterDomain:      k.ClusterDomain,
		NodeName:           id.Name,
		BootID:             p.BootID,
		Address:            address,
		NodeAddresses:      p.NodeAddresses.Get(ctx),
		Credentials:        p.Credentials.Get(ctx),
		PodRanges:          id.PodRanges(),
		ClusterPodRanges:   id.ClusterPodRanges(),
		ServiceRanges:      id.ServiceRanges(),
		LoadBalancerRanges: ranges.Parse(own.LoadBalancerCIDRs),
		Slowdown:           id.Cluster.Slowdown,
		Worker:             self != nil && self.Has(config.Worker),
		InNamespaces:       p.InNamespaces,
		PodNetwork:         k.PodNetwork != config.PodNetworkNone,
		Proxy:              *k.Proxy,
		DNS:                *k.DNS,
	}
}
