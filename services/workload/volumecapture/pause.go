package volumecapture

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/cluster/capturelink"
)

// checkEvery is how often a pause is checked while it lasts. No container comes and goes in less.
const checkEvery = 100 * time.Millisecond

// A freezer makes one pause.
type freezer interface {
	// freeze returns the containers' processes, once none of them can run. It pauses through the ledger.
	freeze(ctx context.Context, containers []container) (pids []int, err error)
	// check fails if any of the containers, which may be others by now, can run.
	check(containers []container) error
}

func (c *Capturer) newFreezer() freezer {
	if c.cgroups == "" {
		return &signalFreezer{ledger: c.ledger}
	}
	return &cgroupFreezer{root: c.cgroups, ledger: c.ledger}
}

func ranMeanwhile(c container) error { return fmt.Errorf("the pod %s ran during the pause", c.pod) }

// A tieError says that a pod which has come since a group was formed also uses a volume outside it.
type tieError struct{ volume string }

func (e tieError) Error() string {
	return fmt.Sprintf("a pod that also uses the volume %s started during the backup; take another", e.volume)
}

// A pauser pauses the pods of a group of volumes.
type pauser struct {
	finder  *podFinder
	ledger  *ledger
	freezer freezer
	// group has the volumes that are captured now. others has the rest of the request's.
	group, others []string
}

// containers returns those of the pods that use the group's volumes.
func (p pauser) containers() ([]container, error) {
	// In this order: a pod has its volumes before its containers, and keeps them for longer.
	all, err := p.finder.containers()
	if err != nil {
		return nil, err
	}
	byPod, err := p.finder.volumes()
	if err != nil {
		return nil, err
	}
	var users []container
	for _, c := range all {
		used := byPod[c.podUID]
		if !slices.ContainsFunc(used, func(name string) bool { return slices.Contains(p.group, name) }) {
			continue
		}
		if i := slices.IndexFunc(used, func(name string) bool { return slices.Contains(p.others, name) }); i >= 0 {
			return nil, tieError{used[i]}
		}
		users = append(users, c)
	}
	return users, nil
}

// A pause is one that has begun.
type pause struct {
	pids     []int
	deadline time.Time
	// resume ends it, if nothing else has. It fails unless the pause has held until now. It must be called.
	resume func() error
	// took is how long the pods were paused, once resume has returned.
	took time.Duration
}

var errAllowMore = errors.New("allow a longer pause with the claim's annotation " + capturelink.PauseAnnotation +
	`, or leave its volume out of backups with keelson.io/backup: "false"`)

// errResumed ends a pause that has held.
var errResumed = errors.New("the pods have been resumed")

// pause returns once the pods are paused. They are resumed after limit, when ctx ends, or when the pause is found
// broken, whatever the caller does. ctx is a service's.
func (p pauser) pause(ctx context.Context, limit time.Duration) (*pause, error) {
	containers, err := p.containers()
	if err != nil {
		return nil, err
	}
	began := time.Now()
	deadline := began.Add(limit)
	made := &pause{deadline: deadline}
	tooLong := fmt.Errorf("the pause has reached its limit of %s; %w", limit, errAllowMore)
	ctx, stopTimer := context.WithDeadlineCause(ctx, deadline, tooLong)
	ctx, end := context.WithCancelCause(ctx)
	released := make(chan error, 1)
	context.AfterFunc(ctx, func() {
		stopTimer()
		err := p.ledger.release()
		made.took = time.Since(began)
		released <- err
	})
	// finish gives the first reason for which the pause ended.
	finish := func(why error) error {
		end(why)
		releaseErr := <-released
		if cause := context.Cause(ctx); !errors.Is(cause, errResumed) {
			return errors.Join(cause, releaseErr)
		}
		return releaseErr
	}
	pids, err := p.freezer.freeze(ctx, containers)
	if err != nil {
		return nil, finish(err)
	}
	asked, watched := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(watched)
		end(graph.Catch(ctx, func() error { return p.watch(ctx, pids, asked) }))
	}()
	made.pids = pids
	made.resume = func() error {
		close(asked)
		<-watched
		return finish(errResumed)
	}
	return made, nil
}

// watch checks the pause until it is asked to end, and then once more. It returns errResumed if all was well.
func (p pauser) watch(ctx context.Context, pids []int, asked <-chan struct{}) error {
	ticker := time.NewTicker(checkEvery)
	defer ticker.Stop()
	for last := false; !last; {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-asked:
			last = true
		case <-ticker.C:
		}
		containers, err := p.containers()
		if err != nil {
			return err
		}
		if err := p.freezer.check(containers); err != nil {
			return err
		}
		if i := slices.IndexFunc(containers, func(c container) bool { return c.runsOutside(pids) }); i >= 0 {
			return ranMeanwhile(containers[i])
		}
	}
	return errResumed
}

// await waits for something that mostly takes less than a millisecond.
func await(ctx context.Context, reached func() (bool, error)) error {
	backoff := retry.Backoff{First: 200 * time.Microsecond, Max: 20 * time.Millisecond}
	for {
		done, err := reached()
		if done || err != nil {
			return err
		}
		if !backoff.Wait(ctx) {
			return context.Cause(ctx)
		}
	}
}
