package main

import (
	"context"
	"slices"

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
)

// wire returns the process's services.
func wire(
	ctx context.Context,
	config kubelink.Config,
	local *direct.Server,
	parent parent,
	out *logs.Writer,
) (services []graph.Service, err error) {
	api := graph.NewValue[component.APIServer]("the apiserver")
	cluster := graph.NewValue[kubelink.Cluster]("the membership")
	services = append(
		services,
		standIn(
			kubelink.Membership,
			cluster,
			parent.clusters,
			func(c kubelink.Cluster) (kubelink.Cluster, bool) { return c, true },
		),
	)
	if config.ControlPlane != nil {
		// This must come before the kubelet is constructed.
		attacher, err := controllers.NewAttacher(ctx, config)
		if err != nil {
			return nil, err
		}
		etcd, etcdStandIn := parent.endpoint(kubelink.Consensus)
		declared := graph.NewValue[kubelink.Declared]("the revision in force")
		services = append(
			services,
			etcdStandIn,
			standIn(
				kubelink.Rollout,
				declared,
				parent.declared,
				func(d kubelink.Declared) (kubelink.Declared, bool) { return d, true },
			),
			apiserver.Service(config, local, out, etcd, cluster, api),
			scheduler.Service(config, api),
			controllers.Service(config, local, attacher, api),
			active.Service(config, api, cluster, declared),
			addons.Service(config, api, cluster, declared, parent.reportAddons),
		)
	} else {
		services = append(
			services,
			standIn(
				kubelink.Relay,
				api,
				parent.addressesOf(kubelink.Relay),
				func(address string) (component.APIServer, bool) {
					return component.APIServer{}, address != ""
				},
			),
		)
	}
	containerd, containerdStandIn := parent.endpoint(kubelink.Containerd)
	policies, err := policy.New(config)
	if err != nil {
		return nil, err
	}
	if config.Off(kubelink.Policy) == "" {
		parent.gate.Policies = policies
	}
	services = append(services, containerdStandIn,
		dns.Service(config, api),
		kubelet.Service(config, api, containerd, cluster, parent.gate, parent.reportStopOrder),
		kubelet.NodeService(config, api),
		proxy.Service(config, api, parent.reportServiceRanges),
		policies.Service(api, containerd),
		announcer.Service(config, api),
		volumes.Service(config, api))
	return slices.DeleteFunc(services, func(s graph.Service) bool { return config.Off(s.Name) != "" }), nil
}
