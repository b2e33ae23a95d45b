package kubernetes

import (
	"context"
	"reflect"
	"sync"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/services/cluster/apiproxy"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/services/workload/containerd"
)

type link = process.Link[kubelink.Down, kubelink.Up]

// talk is PID 1's side of the link to one kubernetes process.
func (p Process) talk(ctx context.Context, l *link) error {
	config := p.config(ctx)
	if err := l.Send(kubelink.Down{Config: &config}); err != nil {
		return err
	}
	if config.ControlPlane != nil {
		go forwardDeclared(ctx, l, p.Declared)
		go forwardRS256(ctx, l, p.RS256Since)
		go forwardEndpoint(ctx, l, kubelink.Consensus, p.Etcd, func(m etcd.Member) string { return m.Endpoint })
	} else {
		go forwardEndpoint(ctx, l, kubelink.Relay, p.Relay, func(open apiproxy.Address) string { return string(open) })
	}
	go forwardMachine(ctx, l, p.Instance)
	go forwardDNS(ctx, l, p.DNS)
	go forwardCluster(ctx, l, p.Identity.Get(ctx), p.MemberCache.Get(ctx))
	go forwardEndpoint(ctx, l, kubelink.Containerd, p.Containerd, func(s containerd.Socket) string { return string(s) })
	return p.listen(ctx, l, config)
}

// listen acts on the process's messages until the link breaks.
func (p Process) listen(ctx context.Context, l *link, config kubelink.Config) error {
	members := p.MemberCache.Get(ctx)
	reportServing := func(serving bool) { members.Report(func(p *membership.Presence) { p.Serving = serving }) }
	defer reportServing(false)
	defer p.View.detach(l)
	kubelet := newHold(l.Send)
	provide := sync.OnceFunc(func() { p.Shutdown.Kubelet.Provide(ctx, kubelet.ask) })
	for {
		up, err := l.Receive()
		switch {
		case err != nil:
			return err
		case up.Held:
			// The apiserver goes on serving this node's pods, but the workers and the role of active controller are
			// to move elsewhere.
			reportServing(false)
			kubelet.confirm()
		case up.StopOrder != nil:
			p.Shutdown.SetOrder(*up.StopOrder)
		case up.ServiceRanges != nil:
			p.SetServiceRanges(up.ServiceRanges)
		case up.PodPorts != nil:
			p.SetPodPorts(*up.PodPorts)
		case up.Addons != nil:
			p.View.setAddons(up.Addons.States)
		case up.Statuses != nil:
			for i := range up.Statuses {
				s := &up.Statuses[i]
				s.LastError, s.Detail = p.Logs.Scrub(s.LastError), p.Logs.Scrub(s.Detail)
			}
			p.View.update(l, config, up.Statuses)
			apiserver, _ := graph.Find(up.Statuses, kubelink.APIServer)
			reportServing(apiserver.State == graph.Running && ctx.Err() == nil && !kubelet.confirmed())
			provide()
			graph.Ready(ctx)
		}
	}
}

func forwardDeclared(ctx context.Context, l *link, value *graph.Value[kubelink.Declared]) {
	for declared, known := range value.Watch(ctx) {
		if !known {
			continue
		}
		if err := l.Send(kubelink.Down{Declared: &declared}); err != nil {
			return // Receive fails too, and reports it
		}
	}
}

func forwardDNS(ctx context.Context, l *link, value *graph.Value[nodeconfig.DNS]) {
	for settings, known := range value.Watch(ctx) {
		if !known {
			continue
		}
		if err := l.Send(kubelink.Down{DNS: &settings}); err != nil {
			return // Receive fails too, and reports it
		}
	}
}

// forwardRS256 tells the process, once, when it is to sign tokens with RS256.
func forwardRS256(ctx context.Context, l *link, value *graph.Value[time.Time]) {
	for since := range value.Watch(ctx) {
		if !since.IsZero() {
			_ = l.Send(kubelink.Down{RS256Since: since}) // Receive fails too, and reports it
			return
		}
	}
}

// forwardEndpoint tells the process where one of PID 1's services answers. address must give "" for the zero content,
// which stands for a service that is down.
func forwardEndpoint[T any](ctx context.Context, l *link, name string, value *graph.Value[T], address func(T) string) {
	for content := range value.Watch(ctx) {
		endpoint := kubelink.Endpoint{Service: name, Address: address(content)}
		if err := l.Send(kubelink.Down{Endpoint: &endpoint}); err != nil {
			return // Receive fails too, and reports it
		}
	}
}

func forwardCluster(ctx context.Context, l *link, id *identity.Identity, members *membership.Cache) {
	defer graph.Contain(ctx)
	var sent kubelink.Cluster
	step := func(context.Context) (reconcile.Next, error) {
		cluster := clusterOf(id, members.View())
		if reflect.DeepEqual(cluster, sent) {
			return reconcile.OnChange(), nil
		}
		sent = cluster
		return reconcile.OnChange(), l.Send(kubelink.Down{Cluster: &cluster})
	}
	loop := reconcile.Loop{Inputs: reconcile.On(members), Step: step, Throttle: true}
	_ = loop.Run(ctx) // Receive fails too, and reports it
}

// clusterOf picks from the membership what the process needs to know.
func clusterOf(id *identity.Identity, view membership.View) kubelink.Cluster {
	cluster := kubelink.Cluster{Members: map[string]kubelink.Member{}, IsActive: view.Active == view.Self}
	for _, m := range view.Where((*membership.Member).Accepted) {
		cluster.Members[m.Name] = kubelink.Member{KeyID: m.KeyID(), Roles: m.Roles, Connected: view.Reaches(m.Name)}
	}
	for _, user := range view.Users(id.Owner.Admin) {
		if !user.Revoked {
			cluster.Users = append(cluster.Users, user.ID)
		}
	}
	for _, name := range view.Serving() {
		addresses := id.NodeAddresses(view.Members[name].Index, view.Records[name].Address)
		cluster.APIServers = append(cluster.APIServers, addresses[0].String())
	}
	return cluster
}
