// Package announcer holds the load balancers' addresses that package lead has given to this node.
// They stay while the apiserver is away, and while the process restarts.
package announcer

import (
	"context"
	"net/netip"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/network/floating"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// Service is the service "announcer".
func Service(config kubelink.Config, api *graph.Value[component.APIServer]) graph.Service {
	return graph.Service{Name: kubelink.Announcer, Watches: graph.Keys(api), Run: func(ctx context.Context) error {
		client, err := component.Client(config, kubecerts.Network)
		if err != nil {
			return err
		}
		factory := component.Informers(client, "", "spec.type=LoadBalancer")
		services := factory.Core().V1().Services()
		changed, err := component.Changes(services.Informer())
		if err != nil {
			return err
		}
		if _, err := api.Wait(ctx); err != nil || !component.Sync(ctx, factory) {
			return err
		}
		for ctx.Err() == nil {
			all, err := services.Lister().List(labels.Everything())
			if err != nil {
				return err
			}
			var wanted []netip.Addr
			for _, s := range all {
				for _, address := range component.BalancerAddresses(s) {
					if s.Annotations[layout.AnnouncedBy] == config.NodeName &&
						ranges.Contain(config.LoadBalancerRanges, address) {
						wanted = append(wanted, address)
					}
				}
			}
			if err := floating.Hold(ctx, config.LoadBalancerRanges, wanted, config.Address); err != nil {
				return err
			}
			graph.Ready(ctx)
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
		return nil
	}}
}
