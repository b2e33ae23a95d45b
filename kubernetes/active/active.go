// Package active is the work of the active controller. It writes into Kubernetes what follows from the membership and
// the configuration: the endpoints of the "kubernetes" Service, Nodes' roles, labels and taints, local volumes, and
// load balancers' addresses.
//
// It needs no lease. Each write is decided from the present state, and made on the version that was read, so it does no
// harm if two controllers are active for a moment.
package active

import (
	"context"
	"errors"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/volumes"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// recheckEvery is how soon the endpoints are restored if somebody changes them.
const recheckEvery = 30 * time.Second

// retryAfter is how soon a write that has failed is tried again.
const retryAfter = time.Second

// Service returns the service "lead", which runs on every controller and stands by on all but the active one.
func Service(
	config kubelink.Config,
	api *graph.Value[component.APIServer],
	cluster *graph.Value[kubelink.Cluster],
	declared *graph.Value[kubelink.Declared],
) graph.Service {
	s := service{config: config, api: api, cluster: cluster, declared: declared}
	return graph.Service{
		Name:    kubelink.ActiveController,
		Reason:  reason.ActiveControllerFailed,
		Watches: graph.Keys(api, cluster, declared),
		Run:     s.run,
	}
}

type service struct {
	config   kubelink.Config
	api      *graph.Value[component.APIServer]
	cluster  *graph.Value[kubelink.Cluster]
	declared *graph.Value[kubelink.Declared]
}

func (s service) run(ctx context.Context) error {
	client, err := component.Client(s.config, kubecerts.MemberReconciler)
	if err != nil {
		return err
	}
	// Informers run on every controller, so that one which becomes active can act at once.
	factory := component.Informers(client, "", "")
	nodes := factory.Core().V1().Nodes()
	sources := []cache.SharedIndexInformer{nodes.Informer()}
	balancers := balancers{pool: s.config.LoadBalancerRanges, client: client, factory: factory}
	nodeChanges, err := component.Changes(append(sources, balancers.sources()...)...)
	if err != nil {
		return err
	}
	provisioner := volumes.NewProvisioner(ctx, client, factory)
	volumeChanges, err := component.Changes(provisioner.Sources...)
	if err != nil {
		return err
	}
	if _, err := s.api.Wait(ctx); err != nil {
		return err
	}
	if !component.Sync(ctx, factory) {
		return nil
	}

	// The loops run side by side, so that a slow one does not hold up the others.
	if s.config.DNS {
		go s.keepKubeDNS(ctx, client)
	}
	go s.whileActive(ctx, func(c kubelink.Cluster) error { return writeEndpoints(client, c.APIServers) })
	go s.whileActive(ctx, func(kubelink.Cluster) error { return provisioner.Write(ctx) }, volumeChanges)
	s.whileActive(ctx, func(c kubelink.Cluster) error {
		declared, _ := s.declared.Peek(ctx)
		nodesErr := writeNodes(ctx, client, nodes.Lister(), c, declared)
		balancersErr := balancers.write(ctx, c)
		return errors.Join(nodesErr, balancersErr)
	}, nodeChanges)
	return nil
}

// whileActive calls write whenever the membership, the configuration or one of the objects has changed, provided
// that this controller is the active one. It returns when ctx ends.
func (s service) whileActive(ctx context.Context, write func(kubelink.Cluster) error, objects ...notify.Source) {
	loop := reconcile.Loop{
		Inputs:   append(objects, graph.Source(ctx, s.cluster, s.declared)),
		Throttle: len(objects) > 0,
		Step: func(ctx context.Context) (reconcile.Next, error) {
			next := s.writeIfActive(ctx, write)
			graph.Ready(ctx)
			return next, nil
		},
	}
	_ = loop.Run(ctx) // Its step returns no error.
}

func (s service) writeIfActive(ctx context.Context, write func(kubelink.Cluster) error) reconcile.Next {
	cluster, _ := s.cluster.Peek(ctx)
	if !cluster.IsActive {
		graph.Describe(ctx, "standing by")
		return reconcile.Within(recheckEvery)
	}
	if err := write(cluster); err != nil {
		graph.Log(ctx).Info("to be tried again: " + err.Error())
		return reconcile.Within(retryAfter)
	}
	graph.Describe(ctx, "")
	return reconcile.Within(recheckEvery)
}
