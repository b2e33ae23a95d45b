package controller

import (
	"context"
	"sync"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubeclient"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

const stepTimeout = 5 * time.Second

// MemberReconciler is the service "steward".
type MemberReconciler struct {
	Identity          *graph.Value[*identity.Identity]
	ControllerSecrets *graph.Value[*identity.ControllerSecrets]
	MemberCache       *graph.Value[*membership.Cache]
	Etcd              *graph.Value[etcd.Member]
	PKI               *graph.Value[pki.PKI]
	Store             *graph.Value[*membership.Store]
}

// Service returns the service.
func (s MemberReconciler) Service() graph.Service {
	return graph.Service{
		Name:     "steward",
		Needs:    graph.Keys(s.Identity, s.ControllerSecrets, s.MemberCache, s.Etcd),
		Watches:  graph.Keys(s.PKI),
		Provides: graph.Keys(s.Store),
		Run:      s.run,
	}
}

func (s MemberReconciler) run(ctx context.Context) error {
	client, err := s.Etcd.Get(ctx).Dial()
	if err != nil {
		return err
	}
	defer client.Close()
	cluster := s.Identity.Get(ctx).Cluster
	store, timeout := membership.NewStore(
		client,
		s.MemberCache.Get(ctx),
		s.ControllerSecrets.Get(ctx).Secrets,
		cluster,
	), time.Duration(
		cluster.Slowdown,
	)*stepTimeout
	opening, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := store.Open(opening); err != nil {
		return err
	}
	s.Store.Provide(ctx, store)
	var tending sync.WaitGroup
	defer tending.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	tending.Go(func() {
		defer graph.Contain(ctx)
		s.tend(ctx, membership.Reconciler{Store: store, PeerURL: etcd.PeerURL, DeleteNode: s.deleteNode}, timeout)
	})
	return store.Follow(ctx)
}

func (s MemberReconciler) tend(ctx context.Context, steward membership.Reconciler, timeout time.Duration) {
	for said := ""; ctx.Err() == nil; {
		view, changed := s.MemberCache.Get(ctx).Watch()
		var again <-chan time.Time
		remark := ""
		if view.Leader == view.Self {
			attempt, cancel := context.WithTimeout(ctx, timeout)
			done, err := steward.Step(attempt)
			if cancel(); err != nil {
				remark, again = "waiting to "+err.Error(), time.After(500*time.Millisecond)
			} else if done != "" {
				graph.Log(ctx).Info("done: " + done)
				again = time.After(0)
			}
		}
		if remark != said {
			said = remark
			graph.Describe(ctx, remark)
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
		}
	}
}

func (s MemberReconciler) deleteNode(ctx context.Context, name string) error {
	authorities, err := s.PKI.Wait(ctx)
	if err != nil {
		return err
	}
	api, err := kubeclient.New(authorities, kubecerts.MemberReconcilerUser, s.MemberCache.Get(ctx).View())
	if err != nil {
		return err
	}
	defer api.Close()
	return api.Delete(ctx, "/api/v1/nodes/"+name)
}
