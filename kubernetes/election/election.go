// Package election runs a component for one term as the holder of a lease.
//
// Upstream's scheduler and controller-manager end the process when they lose
// their lease. So their own election is off, and this one runs around them, on
// the same leases.
package election

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/kubernetes/certcheck"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/secureport"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// overdue is how long work may go on after its lease has run out before its health check fails, as upstream.
const overdue = 20 * time.Second

// A Component is one that may run on only one controller at a time.
type Component struct {
	// User is its identity, and names its lease.
	User kubecerts.Component
	// Invalid is what is wrong with its settings, if anything. Every controller reports that, not only the leader.
	Invalid error
	// Work runs it for one term.
	Work func(context.Context) error
	// Port is served by the leader and by those that stand by.
	Port secureport.Port
}

// Run returns the Run of a component's service, which must watch api and cluster.
func (c Component) Run(
	config kubelink.Config, api *graph.Value[component.APIServer], cluster *graph.Value[kubelink.Cluster],
) func(context.Context) error {
	return func(ctx context.Context) error {
		if c.Invalid != nil {
			return c.Invalid
		}
		var serving sync.WaitGroup
		defer serving.Wait()
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		access := secureport.Access{Node: config, User: c.User, Checker: &certcheck.Checker{}}
		health := leaderelection.NewLeaderHealthzAdaptor(time.Duration(config.Slowdown) * overdue)
		serving.Go(func() { access.Checker.Follow(ctx, cluster) })
		serving.Go(func() { c.Port.Serve(ctx, access, health, graph.Log(ctx)) })

		if _, err := api.Wait(ctx); err != nil {
			return err
		}
		return runAsLeader(ctx, config, c.User, health, c.Work)
	}
}

// runAsLeader waits for a component's lease, "kube-" and its name, and runs work until the lease is lost, which is an
// error. It returns, and gives the lease up, only once work has returned.
func runAsLeader(
	ctx context.Context,
	config kubelink.Config,
	user kubecerts.Component,
	health *leaderelection.HealthzAdaptor,
	work func(context.Context) error,
) error {
	client, err := component.Client(config, user)
	if err != nil {
		return err
	}
	lock := &resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "kube-" + string(user)},
		Client:    client.CoordinationV1(),
		// A node runs one such process at a time, so its name is identity enough.
		// After a crash or a power cut it then takes its own lease straight back.
		LockConfig: resourcelock.ResourceLockConfig{Identity: config.NodeName},
	}
	return runTerm(ctx, lock, time.Duration(config.Slowdown)*time.Second, health, work)
}

// runTerm uses upstream's periods, with unit in the place of a second.
func runTerm(
	ctx context.Context,
	lock *resourcelock.LeaseLock,
	unit time.Duration,
	health *leaderelection.HealthzAdaptor,
	work func(context.Context) error,
) error {
	term, endTerm := context.WithCancelCause(ctx)
	defer endTerm(nil)
	c := &candidacy{Interface: lock, service: ctx, endTerm: endTerm}
	won := make(chan struct{})
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock:            c,
		Name:            lock.LeaseMeta.Name,
		ReleaseOnCancel: true,
		LeaseDuration:   15 * unit,
		RenewDeadline:   10 * unit,
		RetryPeriod:     2 * unit,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { close(won) },
			OnStoppedLeading: func() { endTerm(reason.LeaseLost.New("could not renew the lease " + lock.Describe())) },
		},
	})
	if err != nil {
		return err
	}
	health.SetLeaderElection(elector)
	// The elector outlives ctx, so that the lease is held until work has returned.
	campaign, resign := context.WithCancel(context.WithoutCancel(ctx))
	var campaigning sync.WaitGroup
	campaigning.Go(func() { elector.Run(campaign) })
	defer campaigning.Wait()
	defer resign()

	select {
	case <-won:
		c.leading.Store(true)
		graph.Describe(ctx, "")
		graph.Trouble(ctx, reason.LeaderStarting.New("starting as the leader"))
		err = work(term)
	case <-term.Done():
	}
	if term.Err() != nil {
		return context.Cause(term)
	}
	return errors.Join(errors.New("it stopped while it held the lease"), err)
}

// A candidacy is a lock that acts on seeing another holder. The elector alone
// would go on as the leader until its deadline for renewing had passed.
type candidacy struct {
	resourcelock.Interface
	service context.Context
	endTerm context.CancelCauseFunc
	leading atomic.Bool
}

func (c *candidacy) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := c.Interface.Get(ctx)
	switch {
	case err != nil || record.HolderIdentity == "" || record.HolderIdentity == c.Identity():
	case c.leading.Load():
		c.endTerm(reason.LeaseLost.Wrap(fmt.Errorf("lost the lease %s to %q", c.Describe(), record.HolderIdentity)))
	default: // It is healthy to wait for another's term to end.
		graph.Describe(c.service, fmt.Sprintf("standing by: %q holds the lease", record.HolderIdentity))
		graph.Ready(c.service)
	}
	return record, raw, err
}
