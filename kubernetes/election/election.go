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

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// RunAsLeader waits for the lease "kube-HOLDER" and runs work until it is lost, which
// is an error. It returns, and gives the lease up, only once work has returned.
func RunAsLeader(
	ctx context.Context,
	config kubelink.Config,
	holder kubecerts.Holder,
	work func(context.Context) error,
) error {
	client, err := component.Client(config, holder)
	if err != nil {
		return err
	}
	// A node runs one such process at a time, so its name is identity enough.
	// After a crash or a power cut it then takes its own lease straight back.
	lock := &resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "kube-" + string(holder)},
		Client:    client.CoordinationV1(), LockConfig: resourcelock.ResourceLockConfig{Identity: config.NodeName},
	}
	term, endTerm := context.WithCancelCause(ctx)
	defer endTerm(nil)
	c := &candidacy{Interface: lock, service: ctx, endTerm: endTerm}
	won, unit := make(chan struct{}), time.Duration(config.Slowdown)*time.Second
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: c, Name: lock.LeaseMeta.Name, ReleaseOnCancel: true,
		LeaseDuration: 15 * unit, RenewDeadline: 10 * unit, RetryPeriod: 2 * unit,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { close(won) },
			OnStoppedLeading: func() { endTerm(fmt.Errorf("could not renew the lease %s", lock.Describe())) },
		},
	})
	if err != nil {
		return err
	}
	campaign, resign := context.WithCancel(context.WithoutCancel(ctx))
	var campaigning sync.WaitGroup
	campaigning.Go(func() { elector.Run(campaign) })
	defer campaigning.Wait()
	defer resign()

	select {
	case <-won:
		c.leading.Store(true)
		graph.Describe(ctx, "")
		graph.Trouble(ctx, errors.New("starting as the leader"))
		err = work(term)
	case <-term.Done():
	}
	if term.Err() != nil {
		return context.Cause(term)
	}
	return errors.Join(errors.New("it stopped while it held the lease"), err)
}

// A candidacy is a lock that acts on seeing another holder. The elector alone
// would lead on until its deadline for renewing had passed.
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
		c.endTerm(fmt.Errorf("lost the lease %s to %q", c.Describe(), record.HolderIdentity))
	default: // to wait for another's turn to end is healthy
		graph.Describe(c.service, fmt.Sprintf("standing by: %q holds the lease", record.HolderIdentity))
		graph.Ready(c.service)
	}
	return record, raw, err
}
