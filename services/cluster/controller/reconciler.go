package controller

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubeclient"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

const (
	// stepTimeout is multiplied by the slowdown.
	stepTimeout = 5 * time.Second
	retryPause  = 500 * time.Millisecond
)

// MemberReconciler is the service "steward". It provides the store of the membership and keeps the node's cache up to
// date from etcd. While this controller leads etcd, it also runs the [membership.Reconciler].
type MemberReconciler struct {
	Identity          *graph.Value[*identity.Identity]
	ControllerSecrets *graph.Value[*identity.ControllerSecrets]
	MemberCache       *graph.Value[*membership.Cache]
	Etcd              *graph.Value[etcd.Member]
	PKI               *graph.Value[pki.PKI]
	Store             *graph.Value[*membership.Store]
}

// Service declares the service for the graph.
func (s MemberReconciler) Service() graph.Service {
	return graph.Service{
		Name:        "steward",
		Description: "Adds controllers to etcd, and removes nodes that leave",
		Reason:      reason.MembershipUnavailable,
		Needs:       graph.Keys(s.Identity, s.ControllerSecrets, s.MemberCache, s.Etcd),
		Watches:     graph.Keys(s.PKI),
		Provides:    graph.Keys(s.Store),
		Run:         s.run,
	}
}

func (s MemberReconciler) run(ctx context.Context) error {
	client, err := s.Etcd.Get(ctx).Dial()
	if err != nil {
		return err
	}
	defer client.Close()
	cluster, cache := s.Identity.Get(ctx).Cluster, s.MemberCache.Get(ctx)
	store := membership.NewStore(client, cache, s.ControllerSecrets.Get(ctx).Secrets, cluster)
	timeout := time.Duration(cluster.Slowdown) * stepTimeout
	opening, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := store.Open(opening); err != nil {
		return err
	}
	s.Store.Provide(ctx, store)

	reconciler := membership.Reconciler{Store: store, PeerURL: etcd.PeerURL, DeleteNode: s.deleteNode}
	loop := &leaderLoop{cache: cache, takeStep: reconciler.Step, timeout: timeout}
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	background.Go(func() { loop.run(ctx) })
	return store.Follow(ctx)
}

// A leaderLoop takes the reconciler's steps while this controller leads etcd.
type leaderLoop struct {
	cache    *membership.Cache
	takeStep func(context.Context) (string, error)
	timeout  time.Duration
	// detail is what the service shows.
	detail string
}

func (l *leaderLoop) run(ctx context.Context) {
	defer graph.Contain(ctx)
	_ = reconcile.Loop{Inputs: reconcile.On(l.cache), Step: l.step}.Run(ctx) // The step returns no error.
}

func (l *leaderLoop) step(ctx context.Context) (reconcile.Next, error) {
	if view := l.cache.View(); view.Leader != view.Self {
		l.describe(ctx, "")
		return reconcile.OnChange(), nil
	}
	attempt, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	done, err := l.takeStep(attempt)
	if err != nil {
		l.describe(ctx, fmt.Sprint("waiting to ", err))
		return reconcile.Within(retryPause), nil
	}
	l.describe(ctx, "")
	if done == "" {
		return reconcile.OnChange(), nil
	}
	graph.Log(ctx).Info("done: " + done)
	return reconcile.Within(0), nil
}

func (l *leaderLoop) describe(ctx context.Context, detail string) {
	if detail != l.detail {
		l.detail = detail
		graph.Describe(ctx, detail)
	}
}

func (s MemberReconciler) deleteNode(ctx context.Context, name string) error {
	cas, err := s.PKI.Wait(ctx)
	if err != nil {
		return err
	}
	api, err := kubeclient.New(cas, kubecerts.MemberReconcilerUser, s.MemberCache.Get(ctx).View())
	if err != nil {
		return err
	}
	defer api.Close()
	return api.Delete(ctx, "/api/v1/nodes/"+name)
}
