// Package disposal ends the membership of workers that an autoscaler has deleted without a word.
//
// A worker of a disposable group is taken for deleted when it is out of touch and Kubernetes has no Node for it.
// Neither is enough alone: a machine may only be rebooting, and anybody may delete the Node of one that runs.
package disposal

import (
	"context"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubeclient"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

// Disposer is the service "disposal". It works on the controller that leads etcd.
type Disposer struct {
	Identity    *graph.Value[*identity.Identity]
	MemberCache *graph.Value[*membership.Cache]
	Members     *graph.Value[*membership.Store]
	Config      *graph.Value[*configrollout.Store]
	PKI         *graph.Value[pki.PKI]
}

// Service declares the service for the graph.
func (d Disposer) Service() graph.Service {
	return graph.Service{
		Name:        "disposal",
		Description: "Removes disposable workers whose machines have been deleted",
		Reason:      reason.MembershipUnavailable,
		Needs:       graph.Keys(d.Identity, d.MemberCache, d.Members, d.Config, d.PKI),
		Run:         d.run,
	}
}

func (d Disposer) run(ctx context.Context) error {
	cache := d.MemberCache.Get(ctx)
	s := &sweeper{
		view:     cache.View,
		members:  d.Members.Get(ctx),
		inForce:  d.Config.Get(ctx).InForce,
		slowdown: d.Identity.Get(ctx).Cluster.Slowdown,
		log:      graph.Log(ctx),
		connect: func(v membership.View) (nodes, error) {
			return kubeclient.New(d.PKI.Get(ctx), kubecerts.MemberReconcilerUser, v)
		},
	}
	graph.Ready(ctx)
	shown := ""
	step := func(ctx context.Context) (reconcile.Next, error) {
		pause, err := s.sweep(ctx)
		detail := ""
		if err != nil { // An apiserver that is away is the trouble of other services.
			detail = "to be tried again: " + err.Error()
		}
		if detail != shown {
			shown = detail
			graph.Describe(ctx, detail)
		}
		if pause == 0 {
			return reconcile.OnChange(), nil
		}
		return reconcile.Within(pause), nil
	}
	return reconcile.Loop{Inputs: reconcile.On(cache), Step: step, Throttle: true}.Run(ctx)
}
