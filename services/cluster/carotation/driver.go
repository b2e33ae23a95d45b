package carotation

import (
	"context"
	"fmt"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubeclient"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

// DriverName is the name of the [Driver]'s service.
const DriverName = "rotator"

// podRefreshTime is how long pods get to pick up new tokens and CAs. A kubelet writes them within 90 seconds, and
// client-go reads them within 60.
const podRefreshTime = 150 * time.Second

// Driver is the service "rotator". It runs on every controller, and on the one that leads etcd it moves a rotation on.
type Driver struct {
	ControllerSecrets *graph.Value[*identity.ControllerSecrets]
	MemberCache       *graph.Value[*membership.Cache]
	Etcd              *graph.Value[etcd.Member]
	Store             *graph.Value[*membership.Store]
	PKI               *graph.Value[pki.PKI]
	Config            *graph.Value[*configrollout.Store]
	Rotator           *graph.Value[Rotator]
}

// Service declares the service for the graph.
func (d Driver) Service() graph.Service {
	return graph.Service{
		Name:        DriverName,
		Description: "Moves a rotation of the CAs from one stage to the next",
		Reason:      reason.RotationFailed,
		Needs:       graph.Keys(d.ControllerSecrets, d.MemberCache, d.Etcd, d.Store, d.PKI, d.Config),
		Provides:    graph.Keys(d.Rotator),
		Run:         d.run,
	}
}

func (d Driver) run(ctx context.Context) error {
	client, err := d.Etcd.Get(ctx).Dial()
	if err != nil {
		return err
	}
	defer client.Close()
	rotator := Rotator{Store: d.Store.Get(ctx), Etcd: client, Keys: d.ControllerSecrets.Get(ctx).Keys()}
	d.Rotator.Provide(ctx, rotator)

	cache := d.MemberCache.Get(ctx)
	backoff := retry.Backoff{First: time.Second, Max: 30 * time.Second}
	step := func(ctx context.Context) (reconcile.Next, error) {
		v := cache.View()
		if !canAdvance(v) {
			return reconcile.OnChange(), nil
		}
		if err := d.advance(ctx, rotator, v); err != nil {
			graph.Describe(ctx, fmt.Sprint("to be tried again: ", err))
			return reconcile.After(backoff.Next()), nil
		}
		graph.Describe(ctx, "")
		return reconcile.OnChange(), nil
	}
	return reconcile.Loop{Inputs: reconcile.On(cache), Step: step}.Run(ctx)
}

// canAdvance reports whether this controller leads etcd, an apiserver works, and every member has taken the stage.
func canAdvance(v membership.View) bool {
	return v.Leader == v.Self && v.Active != "" && v.Keys.Rotation.Stage != "" && len(v.Due()) == 0
}

func (d Driver) advance(ctx context.Context, rotator Rotator, v membership.View) error {
	if err := d.finishStage(ctx, v); err != nil {
		return err
	}
	return rotator.advance(ctx, v.Keys.Rotation)
}

// finishStage does the part of a stage that is about the whole cluster, once every member has taken the stage.
func (d Driver) finishStage(ctx context.Context, v membership.View) error {
	api, err := kubeclient.New(d.PKI.Get(ctx), kubecerts.RotatorUser, v)
	if err != nil {
		return err
	}
	defer api.Close()
	switch r := v.Keys.Rotation; r.Stage {
	case membership.IssueNew:
		return d.finishIssuing(ctx, api, r)
	case membership.DropOld:
		// Aggregated APIs trust the CAs in this ConfigMap, and upstream only ever adds to it. It is made again at once.
		return api.Delete(ctx, "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication")
	default:
		return nil
	}
}

// finishIssuing makes sure that nothing still depends on an old CA or on the old cluster key.
func (d Driver) finishIssuing(ctx context.Context, api *kubeclient.Client, r membership.Rotation) error {
	if podsAffected(r) {
		graph.Describe(ctx, "giving pods 150 seconds to read their new tokens and CAs")
		retry.Sleep(ctx, podRefreshTime)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if r.KeyID == "" {
		return nil
	}
	graph.Describe(ctx, "storing Secrets and the configuration under the new key")
	if err := d.Config.Get(ctx).Reseal(ctx); err != nil {
		return err
	}
	return api.RewriteSecrets(ctx)
}
