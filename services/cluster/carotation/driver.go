package carotation

import (
	"context"
	"slices"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubeclient"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

// DriverName is the name of the service.
const DriverName = "rotator"

// tokensSettle is how long pods get to pick new tokens up: a kubelet writes them within 90 seconds, and client-go reads them within 60.
const tokensSettle = 150 * time.Second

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

// Service returns the service.
func (d Driver) Service() graph.Service {
	return graph.Service{
		Name:     DriverName,
		Needs:    graph.Keys(d.ControllerSecrets, d.MemberCache, d.Etcd, d.Store, d.PKI, d.Config),
		Provides: graph.Keys(d.Rotator),
		Run:      d.run,
	}
}

func (d Driver) run(ctx context.Context) error {
	client, err := d.Etcd.Get(ctx).Dial()
	if err != nil {
		return err
	}
	defer client.Close()
	r := Rotator{d.Store.Get(ctx), client, d.ControllerSecrets.Get(ctx).Keys()}
	d.Rotator.Provide(ctx, r)
	for pause := time.Second; ctx.Err() == nil; {
		v, changed := d.MemberCache.Get(ctx).Watch()
		rotation := v.Keys.Rotation
		var again <-chan time.Time
		if v.Leader == v.Self && v.Active != "" && rotation.Stage != "" && len(v.Due()) == 0 {
			err := d.finish(ctx, v)
			if err == nil {
				err = r.advance(ctx, rotation)
			}
			if graph.Describe(ctx, ""); err != nil {
				graph.Describe(ctx, "to be tried again: "+err.Error())
				again, changed, pause = time.After(pause), nil, min(2*pause, 30*time.Second)
			}
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
		}
	}
	return nil
}

// finish does what is left of a stage once every member has taken it.
func (d Driver) finish(ctx context.Context, v membership.View) error {
	api, err := kubeclient.New(d.PKI.Get(ctx), kubecerts.RotatorUser, v)
	if err != nil {
		return err
	}
	defer api.Close()
	switch r := v.Keys.Rotation; r.Stage {
	case membership.IssueNew:
		if slices.ContainsFunc(r.CAs, func(root string) bool {
			return root != ClusterKey && root != string(pki.Node) && root != string(pki.Etcd)
		}) {
			graph.Describe(ctx, "giving pods 150 seconds to read their new tokens and authorities")
			graph.Sleep(ctx, tokensSettle)
		}
		if r.KeyID == "" {
			return ctx.Err()
		}
		graph.Describe(ctx, "storing Secrets and the configuration under the new key")
		if err := d.Config.Get(ctx).Reseal(ctx); err != nil {
			return err
		}
		return api.RewriteSecrets(ctx)
	case membership.DropOld:
		// Aggregated APIs trust what is in it, and upstream only ever adds to it. It is made again at once.
		return api.Delete(ctx, "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication")
	default:
		return nil
	}
}
