package main

import (
	"context"
	"slices"

	"github.com/keelson-os/keelson/kubernetes/addons"
	"github.com/keelson-os/keelson/kubernetes/announcer"
	"github.com/keelson-os/keelson/kubernetes/apiserver"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/controllers"
	"github.com/keelson-os/keelson/kubernetes/direct"
	"github.com/keelson-os/keelson/kubernetes/dns"
	"github.com/keelson-os/keelson/kubernetes/kubelet"
	"github.com/keelson-os/keelson/kubernetes/lead"
	"github.com/keelson-os/keelson/kubernetes/link"
	"github.com/keelson-os/keelson/kubernetes/policy"
	"github.com/keelson-os/keelson/kubernetes/proxy"
	"github.com/keelson-os/keelson/kubernetes/scheduler"
	"github.com/keelson-os/keelson/kubernetes/volumes"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/logs"
)

// wire returns the process's services.
func wire(ctx context.Context, config link.Config, local *direct.Server, parent parent, out *logs.Writer) (services []graph.Service, err error) {
	api := graph.NewValue[component.APIServer]("the apiserver")
	cluster := graph.NewValue[link.Cluster]("the membership")
	services = append(services,
		standIn(link.Membership, cluster, parent.clusters, func(c link.Cluster) (link.Cluster, bool) { return c, true }))
	if config.ControlPlane != nil {
		// This must come before the kubelet is constructed.
		attacher, err := controllers.NewAttacher(ctx, config)
		if err != nil {
			return nil, err
		}
		etcd, etcdStandIn := parent.endpoint(link.Consensus)
		declared := graph.NewValue[link.Declared]("the revision in force")
		services = append(services, etcdStandIn,
			standIn(link.Rollout, declared, parent.declared, func(d link.Declared) (link.Declared, bool) { return d, true }),
			apiserver.Service(config, local, out, etcd, cluster, api),
			scheduler.Service(config, api),
			controllers.Service(config, local, attacher, api),
			lead.Service(config, api, cluster, declared),
			addons.Service(config, api, cluster, declared, parent.reportAddons))
	} else {
		services = append(services, standIn(link.Relay, api, parent.addressesOf(link.Relay), func(address string) (component.APIServer, bool) {
			return component.APIServer{}, address != ""
		}))
	}
	containerd, containerdStandIn := parent.endpoint(link.Containerd)
	policies, err := policy.New(config)
	if err != nil {
		return nil, err
	}
	if config.Off(link.Policy) == "" {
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
