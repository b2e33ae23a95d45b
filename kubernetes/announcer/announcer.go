// Package announcer puts on this node's link the load balancers' addresses that the active controller has given to it.
// They stay while the apiserver is away, and while the process restarts.
package announcer

import (
	"context"
	"net/netip"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/network/floating"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// Service returns the service "announcer".
func Service(config kubelink.Config, api *graph.Value[component.APIServer]) graph.Service {
	return graph.Service{
		Name:    kubelink.Announcer,
		Reason:  reason.LoadBalancerNotAnnounced,
		Watches: graph.Keys(api),
		Run:     func(ctx context.Context) error { return run(ctx, config, api) },
	}
}

func run(ctx context.Context, config kubelink.Config, api *graph.Value[component.APIServer]) error {
	client, err := component.Client(config, kubecerts.Network)
	if err != nil {
		return err
	}
	factory := component.Informers(client, "", "spec.type=LoadBalancer")
	services := factory.Core().V1().Services()
	changes, err := component.Changes(services.Informer())
	if err != nil {
		return err
	}
	if _, err := api.Wait(ctx); err != nil {
		return err
	}
	if !component.Sync(ctx, factory) {
		return nil
	}
	announce := func(ctx context.Context) (reconcile.Next, error) {
		wanted := addressesOf(config.NodeName, config.LoadBalancerRanges, component.All(services.Lister()))
		if err := floating.Hold(ctx, config.LoadBalancerRanges, wanted, config.Address); err != nil {
			return reconcile.OnChange(), err
		}
		graph.Ready(ctx)
		return reconcile.OnChange(), nil
	}
	return reconcile.Loop{Inputs: reconcile.On(changes), Step: announce}.Run(ctx)
}

// addressesOf returns the addresses that a node is to announce. It takes none from outside the pool, whatever a
// Service's status says.
func addressesOf(node string, pool []netip.Prefix, services []*corev1.Service) []netip.Addr {
	var wanted []netip.Addr
	for _, s := range services {
		if s.Annotations[layout.AnnouncedBy] != node {
			continue
		}
		for _, address := range component.BalancerAddresses(s) {
			if ranges.Contain(pool, address) {
				wanted = append(wanted, address)
			}
		}
	}
	return wanted
}
