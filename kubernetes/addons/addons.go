// Package addons keeps the configuration's manifests applied, from the lead controller.
//
// An object that is dropped from them is deleted only if all of this holds: an add-on created it, an operator agreed
// to its deletion, its add-on has been applied whole, and no data goes with it. Any other is released: it loses the
// add-on's label, and stays. The plan that the operator is shown comes from the same function that decides this.
package addons

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// reapplyEvery is how soon an object is restored that somebody has changed or deleted.
const reapplyEvery = 30 * time.Second

// Service is the service "addons". It works even if an add-on does not: those are told to report.
func Service(node kubelink.Config, api *graph.Value[component.APIServer], cluster *graph.Value[kubelink.Cluster],
	declared *graph.Value[kubelink.Declared], report func([]kubelink.Addon),
) graph.Service {
	s := service{node: node, api: api, cluster: cluster, declared: declared, report: report}
	return graph.Service{Name: kubelink.Addons, Watches: graph.Keys(api, cluster, declared), Run: s.run}
}

type service struct {
	node     kubelink.Config
	api      *graph.Value[component.APIServer]
	cluster  *graph.Value[kubelink.Cluster]
	declared *graph.Value[kubelink.Declared]
	report   func([]kubelink.Addon)
}

func (s service) run(ctx context.Context) error {
	settings, err := component.Settings(s.node, kubecerts.Addons)
	if err != nil {
		return err
	}
	c, err := newClient(settings)
	if err != nil {
		return err
	}
	if _, err := s.api.Wait(ctx); err != nil {
		return err
	}
	k := &keeper{
		client:   c,
		ledger:   &ledger{client: c},
		log:      graph.Log(ctx),
		patience: time.Minute * time.Duration(s.node.Slowdown),
		inForce:  func() int64 { return s.due(ctx).Revision },
	}
	server, err := planner{c, k.ledger}.serve(ctx)
	if err != nil {
		return fmt.Errorf("listen for PID 1: %w", err)
	}
	defer server.Close()
	graph.Ready(ctx)
	s.keepUp(ctx, k)
	return nil
}

// due returns the revision to keep applied, which is 0 unless this controller leads.
func (s service) due(ctx context.Context) kubelink.Declared {
	d, _ := s.declared.Peek(ctx)
	if c, _ := s.cluster.Peek(ctx); !c.IsActive {
		return kubelink.Declared{}
	}
	return d
}

func (s service) keepUp(ctx context.Context, k *keeper) {
	for retry := time.Second; ctx.Err() == nil; {
		d := s.due(ctx)
		var states []kubelink.Addon
		if d.Revision != 0 {
			states = k.keep(ctx, d)
		}
		s.report(states)
		pause := reapplyEvery
		if len(states) == 0 {
			pause = time.Hour
		} else if slices.ContainsFunc(states, func(a kubelink.Addon) bool { return a.State != applied }) {
			pause, retry = retry, min(2*retry, reapplyEvery/2)
		}
		waiting, cancel := context.WithTimeout(ctx, pause)
		for range graph.Changes(waiting, s.cluster, s.declared) {
			if s.due(ctx).Revision != d.Revision {
				retry = time.Second
				break
			}
		}
		cancel()
	}
}
