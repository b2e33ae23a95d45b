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
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/link"
	"github.com/keelson-os/keelson/services/credentials"
	"github.com/keelson-os/keelson/services/graph"
)

// Lead waits for the lease "kube-HOLDER" and runs work until it is lost, which
// is an error. It returns, and gives the lease up, only once work has returned.
func Lead(ctx context.Context, config link.Config, holder credentials.Holder, work func(context.Context) error) error {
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
	won, rivals := make(chan struct{}), make(chan string, 1)
	unit := time.Duration(config.Slowdown) * time.Second
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, Name: lock.LeaseMeta.Name, ReleaseOnCancel: true,
		LeaseDuration: 15 * unit, RenewDeadline: 10 * unit, RetryPeriod: 2 * unit,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { close(won) },
			OnStoppedLeading: func() { endTerm(fmt.Errorf("could not renew the lease %s", lock.Describe())) },
			OnNewLeader: func(identity string) {
				if identity != config.NodeName && identity != "" {
					select {
					case rivals <- identity:
					case <-term.Done():
					}
				}
			},
		},
	})
	if err != nil {
		return err
	}
	campaign, resign := context.WithCancel(context.WithoutCancel(ctx))
	resigned := make(chan struct{})
	go func() {
		defer close(resigned)
		elector.Run(campaign)
	}()
	defer func() { resign(); <-resigned }()

	if !standBy(term, won, rivals) {
		return context.Cause(term)
	}
	go func() {
		for term.Err() == nil {
			select {
			case <-rivals: // reports come in any order, so ask again
				if !elector.IsLeader() {
					endTerm(fmt.Errorf("lost the lease %s to %q", lock.Describe(), elector.GetLeader()))
				}
			case <-term.Done():
			}
		}
	}()
	err = work(term)
	if term.Err() != nil {
		return context.Cause(term)
	}
	return errors.Join(errors.New("it stopped while it held the lease"), err)
}

// standBy waits for the lease. To wait for another's turn to end is healthy.
func standBy(ctx context.Context, won <-chan struct{}, rivals <-chan string) bool {
	for {
		select {
		case <-won:
			graph.Describe(ctx, "")
			graph.Trouble(ctx, "starting as the leader")
			return true
		case rival := <-rivals:
			graph.Describe(ctx, fmt.Sprintf("standing by: %q holds the lease", rival))
			graph.Ready(ctx)
		case <-ctx.Done():
			return false
		}
	}
}
