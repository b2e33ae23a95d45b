package configrollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// All of these are multiplied by the slowdown.
const (
	// A change is kept once the node has been healthy for holdTime, and for another holdTime that is not multiplied.
	// That is longer than it takes to notice that a connection was cut.
	holdTime = 5 * time.Second
	// A change is undone if the node is still cut off after contactDeadline, or unhealthy after healthDeadline.
	contactDeadline = time.Minute
	healthDeadline  = 2 * time.Minute
	// waveDeadline leaves a node time to finish booting, to try the change, and to report.
	waveDeadline = 2*healthDeadline + time.Minute
)

const (
	pollInterval = 250 * time.Millisecond
	// maxRestarts is how often a failing service may restart before the trial stops waiting for it.
	maxRestarts = 3
)

// A trial decides whether a node is as healthy after a change as it was before. What was already broken does not count,
// or else a change could never fix one fault of two.
type trial struct {
	statuses     func() ([]graph.Status, <-chan struct{})
	cache        *membership.Cache
	confirmation *Confirmation
	slowdown     int
	revision     int64

	// worked are the services that worked before the change.
	worked         []graph.Status
	changesNetwork bool
	// hadPeers says that another node was connected before the change.
	hadPeers bool
}

func (t *trial) stretch(d time.Duration) time.Duration { return d * time.Duration(t.slowdown) }

func (t *trial) hasPeers() bool {
	v := t.cache.View()
	return len(v.Where(func(m *membership.Member) bool { return m.Name != v.Self && v.Reaches(m.Name) })) > 0
}

// prepare notes the node's state before the change. A node that is still booting gets the time to finish.
func (t *trial) prepare(ctx context.Context, started time.Time, disturbed []string) {
	for range retry.Poll(ctx, pollInterval) {
		var settled bool
		t.worked, settled = t.workingServices()
		if settled || time.Since(started) > t.stretch(healthDeadline) {
			break
		}
	}
	t.changesNetwork = slices.Contains(disturbed, nodeconfig.NetworkService)
	t.hadPeers = t.hasPeers()
}

// workingServices also reports whether the boot has settled: all services work, or one keeps failing.
func (t *trial) workingServices() (working []graph.Status, settled bool) {
	ignored := []string{PullerName, "node-api", "metrics", "rotation"} // Their states only mirror those of others.
	booting, broken := false, false
	all, _ := t.statuses()
	for _, s := range all {
		switch {
		case slices.Contains(ignored, s.Name):
		case s.State.Good():
			working = append(working, s)
		case s.State == graph.Failed && s.Restarts >= maxRestarts:
			broken = true
		default:
			booting = true
		}
	}
	return working, broken || !booting
}

// checkServices returns why a service that worked before does not work, or nil. final says that waiting will not help.
func (t *trial) checkServices() (final bool, cause error) {
	all, _ := t.statuses()
	for _, before := range t.worked {
		s, _ := graph.Find(all, before.Name)
		if s.State == graph.Failed && s.Restarts-before.Restarts >= maxRestarts {
			return true, errors.New(graph.Explain(all, s.Name))
		}
		if !s.State.Good() && cause == nil {
			cause = errors.New(graph.Explain(all, s.Name))
		}
	}
	return false, cause
}

// judge watches the node after the change. It returns why the change must be undone, or nil.
func (t *trial) judge(ctx context.Context) error {
	began := time.Now()
	healthySince, lastContact := began, began
	for retry.Sleep(ctx, pollInterval) {
		final, cause := t.checkServices()
		switch {
		case !t.changesNetwork || !t.hadPeers:
		case t.hasPeers():
			lastContact = time.Now()
		case time.Since(lastContact) > t.stretch(contactDeadline):
			return fmt.Errorf("it was cut off from all other nodes for %s", t.stretch(contactDeadline))
		case cause == nil:
			cause = errors.New("it is cut off from all other nodes")
		}
		switch {
		case cause != nil && (final || time.Since(began) > t.stretch(healthDeadline)):
			return cause
		case cause != nil:
			healthySince = time.Now()
		case time.Since(healthySince) > holdTime+t.stretch(holdTime):
			return t.checkConfirmed(ctx)
		}
	}
	return errors.New("the node stopped before the change had proved good")
}

// checkConfirmed waits for the CLI, if no peer can show that the node is still reachable after a change of its network.
func (t *trial) checkConfirmed(ctx context.Context) error {
	timeout := t.stretch(contactDeadline / 2)
	if !t.changesNetwork || t.hadPeers || t.confirmation.await(ctx, t.revision, timeout) {
		return nil
	}
	return fmt.Errorf(
		"it has no other node to tell it that it can be reached, and the CLI did not reach it within %s", timeout)
}
