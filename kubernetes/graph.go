package main

import (
	"context"
	"slices"
	"sync"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/kubernetes/active"
	"github.com/keelson-os/keelson/kubernetes/addons"
	"github.com/keelson-os/keelson/kubernetes/announcer"
	"github.com/keelson-os/keelson/kubernetes/apiserver"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/controllers"
	"github.com/keelson-os/keelson/kubernetes/direct"
	"github.com/keelson-os/keelson/kubernetes/dns"
	"github.com/keelson-os/keelson/kubernetes/kubelet"
	"github.com/keelson-os/keelson/kubernetes/policy"
	"github.com/keelson-os/keelson/kubernetes/proxy"
	"github.com/keelson-os/keelson/kubernetes/scheduler"
	"github.com/keelson-os/keelson/kubernetes/volumes"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// wiring is what the process's services are made from.
type wiring struct {
	config kubelink.Config
	local  *direct.Server
	parent parent
	out    *logs.Writer

	api     *graph.Value[component.APIServer]
	cluster *graph.Value[kubelink.Cluster]
	// nodeReady is closed when the Node is first Ready, which ends the boot.
	nodeReady chan struct{}
}

// services returns the process's graph. A new service also needs an entry in [kubelink.Services].
func (w wiring) services(ctx context.Context) ([]graph.Service, error) {
	w.api = graph.NewValue[component.APIServer]("the apiserver")
	w.cluster = graph.NewValue[kubelink.Cluster]("the membership")
	w.nodeReady = make(chan struct{})
	membership := standIn(kubelink.Membership, w.cluster, w.parent.clusters, alwaysUp)
	// The control plane must be constructed before the kubelet. See [controllers.NewAttacher].
	controlPlane, err := w.controlPlane(ctx)
	if err != nil {
		return nil, err
	}
	node, err := w.node()
	if err != nil {
		return nil, err
	}
	all := slices.Concat([]graph.Service{membership}, controlPlane, node)
	return slices.DeleteFunc(all, func(s graph.Service) bool { return w.config.Off(s.Name) != "" }), nil
}

// controlPlane returns a controller's services. A worker has only a stand-in for PID 1's proxy to the apiservers.
func (w wiring) controlPlane(ctx context.Context) ([]graph.Service, error) {
	if w.config.ControlPlane == nil {
		reachable := func(address string) (component.APIServer, bool) { return component.APIServer{}, address != "" }
		return []graph.Service{standIn(kubelink.Relay, w.api, w.parent.addressesOf(kubelink.Relay), reachable)}, nil
	}
	attacher, err := controllers.NewAttacher(ctx, w.config)
	if err != nil {
		return nil, err
	}
	etcd, etcdStandIn := w.parent.endpoint(kubelink.Consensus)
	declared := graph.NewValue[kubelink.Declared]("the revision in force")
	return []graph.Service{
		etcdStandIn,
		standIn(kubelink.Rollout, declared, w.parent.declared, alwaysUp),
		apiserver.Service(w.config, w.local, w.parent.tokens, w.out, etcd, w.cluster, w.nodeReady, w.api),
		scheduler.Service(w.config, w.api, w.cluster),
		controllers.Service(w.config, w.local, w.parent.tokens, attacher, w.api, w.cluster),
		active.Service(w.config, w.api, w.cluster, declared),
		addons.Service(w.config, w.api, w.cluster, declared, w.parent.reportAddons),
	}, nil
}

// node returns the services that every node has.
func (w wiring) node() ([]graph.Service, error) {
	containerd, containerdStandIn := w.parent.endpoint(kubelink.Containerd)
	policies, err := policy.New(w.config)
	if err != nil {
		return nil, err
	}
	if w.config.Off(kubelink.Policy) == "" {
		w.parent.gate.Policies = policies
	}
	reports := kubelet.Reports{StopOrder: w.parent.reportStopOrder, PodPorts: w.parent.reportPodPorts}
	dnsSettings := graph.NewValue[nodeconfig.DNS]("cluster DNS's settings")
	return []graph.Service{
		containerdStandIn,
		standIn(kubelink.Settings, dnsSettings, w.parent.dns, alwaysUp),
		dns.Service(w.config, w.api, dnsSettings),
		kubelet.Service(w.config, w.api, containerd, w.cluster, w.parent.gate, w.parent.machine, reports),
		kubelet.NodeService(w.parent.machine, w.api, sync.OnceFunc(func() { close(w.nodeReady) })),
		proxy.Service(w.config, w.api, w.parent.reportServiceRanges),
		policies.Service(w.api, containerd),
		announcer.Service(w.config, w.api),
		volumes.Service(w.config, w.api),
	}, nil
}
