// Package kubernetes supervises the kubernetes process from PID 1, and shows its
// services as part of the node's graph.
package kubernetes

import (
	"context"
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/keelson-os/keelson/api/config"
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
	"github.com/keelson-os/keelson/services/workload/containerd"
	"github.com/keelson-os/keelson/services/workload/shutdown"
)

// Name is the name of the service and of its process.
const Name = nodeconfig.KubernetesService

const grace = 15 * time.Second

type conn = process.Link[kubelink.Down, kubelink.Up]

// Process is the service "kubernetes".
type Process struct {
	Reaper       *process.Reaper
	Logs         *logs.Store
	BootID       string
	View         *View
	InNamespaces bool
	// SetServiceRanges is told those of the ServiceCIDR objects.
	SetServiceRanges func([]netip.Prefix)

	Identity    *graph.Value[*identity.Identity]
	MemberCache *graph.Value[*membership.Cache]
	Roles       *graph.Value[membership.Roles]
	Address     *graph.Value[netip.Addr]
	Credentials *graph.Value[kubecerts.Dir]
	Holder      *graph.Value[*nodeconfig.Holder]
	Settings    *graph.Value[nodeconfig.Kubernetes]
	Proxy       *graph.Value[nodeconfig.Proxy]
	// After lists further needs, whose content the process does not read.
	After      []graph.Key
	Etcd       *graph.Value[etcd.Member]
	Relay      *graph.Value[apiproxy.Open]
	Network    *graph.Value[uplink.State]
	Declared   *graph.Value[kubelink.Declared]
	Containerd *graph.Value[containerd.Socket]
	Shutdown   *shutdown.Shutdown
}

// Service returns the service.
func (p Process) Service() graph.Service {
	s := graph.Service{
		Name: Name,
		Needs: slices.Concat(
			graph.Keys(p.Identity, p.MemberCache, p.Roles, p.Address, p.Credentials, p.Holder, p.Settings, p.Proxy),
			p.After,
		),
		Watches:     graph.Keys(p.Etcd, p.Relay, p.Network, p.Declared, p.Containerd),
		Provides:    graph.Keys(p.Shutdown.Kubelet),
		StopTimeout: grace + 5*time.Second,
		Run: func(ctx context.Context) error {
			if p.Roles.Get(ctx).ControlPlane && p.Settings.Get(ctx).ControlPlane == nil {
				graph.Trouble(ctx, errors.New("waiting for the control plane's settings"))
				return nil
			}
			child := process.Child[kubelink.Down, kubelink.Up]{
				Name:  Name,
				Log:   Name,
				Path:  layout.Kubernetes,
				Env:   p.environment(ctx),
				Grace: grace,
				Talk:  p.talk,
			}
			err := child.Supervise(ctx, p.Reaper, p.Logs)
			// The announcer's addresses outlast its process, but not the node's membership, nor their ranges.
			if p.MemberCache.Get(ctx).View().Refusal() != "" ||
				!slices.Equal(
					p.Settings.Get(ctx).LoadBalancerCIDRs,
					p.Holder.Get(ctx).Current().Kubernetes.LoadBalancerCIDRs,
				) {
				releaseErr := floating.Hold(ctx, p.config(ctx).LoadBalancerRanges, nil, p.Address.Get(ctx))
				return errors.Join(err, releaseErr)
			}
			return err
		},
	}
	p.View.expect(kubelink.Services())
	return s
}

// environment keeps the apiserver's calls to kubelets from going through a proxy.
func (p Process) environment(ctx context.Context) []string {
	network, _ := p.Network.Peek(ctx)
	direct := ranges.Strings(network.Addresses)
	for _, r := range p.MemberCache.Get(ctx).View().Records {
		if !ranges.Contain(network.Addresses, r.Address) {
			direct = append(direct, r.Address.String())
		}
	}
	return p.Proxy.Get(ctx).Environment(direct...)
}

func (p Process) config(ctx context.Context) kubelink.Config {
	id, address := p.Identity.Get(ctx), p.Address.Get(ctx)
	k, self := id.Cluster.Kubernetes, p.MemberCache.Get(ctx).View().Members[id.Name]
	own := p.Settings.Get(ctx)
	if !p.Roles.Get(ctx).ControlPlane {
		own.ControlPlane = nil
	}
	return kubelink.Config{
		Kubernetes:         own,
		Taints:             p.Holder.Get(ctx).Current().Taints,
		ClusterDomain:      k.ClusterDomain,
		NodeName:           id.Name,
		BootID:             p.BootID,
		Address:            address,
		NodeAddresses:      id.NodeAddresses(id.Index, address),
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

func (p Process) talk(ctx context.Context, c *conn) error {
	first, book := p.config(ctx), p.MemberCache.Get(ctx)
	if err := c.Send(kubelink.Down{Config: &first}); err != nil {
		return err
	}
	if first.ControlPlane != nil {
		go forwardDeclared(ctx, c, p.Declared)
		go forward(ctx, c, kubelink.Consensus, p.Etcd, func(m etcd.Member) string { return m.Endpoint })
	} else {
		go forward(ctx, c, kubelink.Relay, p.Relay, func(open apiproxy.Open) string { return string(open) })
	}
	go forwardCluster(ctx, c, p.Identity.Get(ctx), book)
	go forward(ctx, c, kubelink.Containerd, p.Containerd, func(s containerd.Socket) string { return string(s) })
	serving := func(yes bool) { book.Report(func(p *membership.Presence) { p.Serving = yes }) }
	defer serving(false)
	defer p.View.detach(c)
	kubelet := newHold(c.Send)
	provide := sync.OnceFunc(func() { p.Shutdown.Kubelet.Provide(ctx, kubelet.ask) })
	for {
		up, err := c.Receive()
		switch {
		case err != nil:
			return err
		case up.Held:
			// The apiserver serves on for this node's pods, but the lead and the workers are to move elsewhere.
			serving(false)
			kubelet.confirm()
		case up.StopOrder != nil:
			p.Shutdown.SetOrder(*up.StopOrder)
		case up.ServiceRanges != nil:
			p.SetServiceRanges(up.ServiceRanges)
		case up.Statuses == nil:
			p.View.change(func() { p.View.addons = up.Addons })
		default:
			for i, s := range up.Statuses {
				up.Statuses[i].LastError, up.Statuses[i].Detail = p.Logs.Scrub(s.LastError), p.Logs.Scrub(s.Detail)
			}
			p.View.update(c, first, up.Statuses)
			apiserver, _ := graph.Find(up.Statuses, kubelink.APIServer)
			serving(apiserver.State == graph.Running && ctx.Err() == nil && !kubelet.confirmed())
			provide()
			graph.Ready(ctx)
		}
	}
}

func forwardDeclared(ctx context.Context, c *conn, value *graph.Value[kubelink.Declared]) {
	for declared, known := range value.Watch(ctx) {
		if known && c.Send(kubelink.Down{Declared: &declared}) != nil {
			return // Receive fails too, and reports it
		}
	}
}

func forwardCluster(ctx context.Context, c *conn, id *identity.Identity, book *membership.Cache) {
	defer graph.Contain(ctx)
	var sent kubelink.Cluster
	for view := range book.Views(ctx) {
		began := time.Now()
		now := kubelink.Cluster{Members: map[string]kubelink.Member{}, IsActive: view.Active == view.Self}
		for _, m := range view.Where((*membership.Member).Accepted) {
			now.Members[m.Name] = kubelink.Member{KeyID: m.KeyID(), Roles: m.Roles, InTouch: view.InTouch(m.Name)}
		}
		for _, u := range view.Users(id.Owner.Admin) {
			if !u.Revoked {
				now.Users = append(now.Users, u.ID)
			}
		}
		for _, name := range view.Serving() {
			now.APIServers = append(
				now.APIServers,
				id.NodeAddresses(view.Members[name].Index, view.Records[name].Address)[0].String(),
			)
		}
		if !reflect.DeepEqual(now, sent) && c.Send(kubelink.Down{Cluster: &now}) != nil {
			return // Receive fails too, and reports it
		}
		sent = now
		graph.Rest(ctx, began)
	}
}

func forward[T any](ctx context.Context, c *conn, service string, value *graph.Value[T], address func(T) string) {
	for content := range value.Watch(ctx) { // the zero content has no address
		if c.Send(kubelink.Down{Endpoint: &kubelink.Endpoint{Service: service, Address: address(content)}}) != nil {
			return // Receive fails too, and reports it
		}
	}
}
