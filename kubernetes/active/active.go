// Package active writes into Kubernetes what follows from the membership: the
// endpoints of the "kubernetes" Service, Nodes' roles, labels and taints, local volumes,
// and load balancers' addresses. Only the lead controller does, and it needs no lease for that:
// each write is decided from the present state, and made on the version that was read.
package active

import (
	"context"
	"errors"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/volumes"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// recheckEvery is how soon the endpoints are restored if somebody changes them.
const recheckEvery = 30 * time.Second

// Service is the service "lead".
func Service(
	config kubelink.Config,
	api *graph.Value[component.APIServer],
	cluster *graph.Value[kubelink.Cluster],
	declared *graph.Value[kubelink.Declared],
) graph.Service {
	return graph.Service{
		Name:    kubelink.ActiveController,
		Watches: graph.Keys(api, cluster, declared),
		Run: func(ctx context.Context) error {
			client, err := component.Client(config, kubecerts.MemberReconciler)
			if err != nil {
				return err
			}
			// Informers run on every controller, so that a new lead acts at once.
			factory := component.Informers(client, "", "")
			nodes := factory.Core().V1().Nodes()
			sources := []cache.SharedIndexInformer{nodes.Informer()}
			var balancers *balancers
			if len(config.LoadBalancerRanges) > 0 {
				balancers = newBalancers(config.LoadBalancerRanges, client, factory)
				sources = append(sources, balancers.sources...)
			}
			changed, err := component.Changes(sources...)
			if err != nil {
				return err
			}
			provisioner := volumes.NewProvisioner(ctx, client, factory)
			claimed, err := component.Changes(provisioner.Sources...)
			if err != nil {
				return err
			}
			if _, err := api.Wait(ctx); err != nil || !component.Sync(ctx, factory) {
				return err
			}
			go keep(
				ctx,
				cluster,
				declared,
				nil,
				func(c kubelink.Cluster) error { return writeEndpoints(client, c.APIServers) },
			)
			go keep(ctx, cluster, declared, claimed, func(kubelink.Cluster) error { return provisioner.Write(ctx) })
			keep(ctx, cluster, declared, changed, func(c kubelink.Cluster) error {
				d, _ := declared.Peek(ctx)
				ofNodes := writeNodes(ctx, client, nodes.Lister(), c, d)
				ofBalancers := balancers.write(ctx, c)
				return errors.Join(ofNodes, ofBalancers)
			})
			return nil
		},
	}
}

// keep calls write whenever something has changed, for as long as this controller is the lead.
func keep(
	ctx context.Context,
	cluster *graph.Value[kubelink.Cluster],
	declared graph.Key,
	changed <-chan struct{},
	write func(kubelink.Cluster) error,
) {
	news := make(chan struct{}, 1)
	go func() {
		for range graph.Changes(ctx, cluster, declared) {
			if len(news) == 0 {
				news <- struct{}{}
			}
		}
	}()
	for ctx.Err() == nil {
		began, pause := time.Now(), recheckEvery
		if c, _ := cluster.Peek(ctx); !c.IsActive {
			graph.Describe(ctx, "standing by")
		} else if err := write(c); err != nil {
			graph.Log(ctx).Info("to be tried again: " + err.Error())
			pause = time.Second
		} else {
			graph.Describe(ctx, "")
		}
		graph.Ready(ctx)
		if changed != nil {
			graph.Rest(ctx, began)
		}
		select {
		case <-changed:
		case <-news:
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}
