package configrollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// All of these are multiplied by the slowdown.
const (
	// A change is kept once the node has been well for holdFor, and holdFor more whatever the slowdown.
	// That is longer than a connection that was cut takes to be given up.
	holdFor = 5 * time.Second
	// It is undone if the node is still cut off after contactDeadline, or unwell after healthDeadline.
	contactDeadline = time.Minute
	healthDeadline  = 2 * time.Minute
	// waveDeadline leaves a node time to finish booting, to try, and to report.
	waveDeadline = 2*healthDeadline + time.Minute
)

const (
	lookEvery = 250 * time.Millisecond
	// hopeless is how often a service may start again before its failure counts at once.
	hopeless = 3
)

// A trial decides whether a node is as well after a change as it was before. What was broken
// already does not count, or a change could never mend one thing of two.
type trial struct {
	statuses     func() ([]graph.Status, <-chan struct{})
	book         *membership.Cache
	confirmation *Confirmation
	slowdown     int
	revision     int64

	// worked are the services that did before.
	worked []graph.Status
	// network says that it changes, and lone that no peer was in touch before.
	network, lone bool
}

func (t *trial) stretch(d time.Duration) time.Duration { return d * time.Duration(t.slowdown) }

func (t *trial) inTouch() bool {
	v := t.book.View()
	return len(v.Where(func(m *membership.Member) bool { return m.Name != v.Self && v.InTouch(m.Name) })) > 0
}

// prepare notes how the node is. One that is still booting is given the time to finish.
func (t *trial) prepare(ctx context.Context, started time.Time, disturbed []string) {
	bystanders := []string{"node-api", "metrics", "rotation"} // they only mirror the others
	for ctx.Err() == nil {
		all, _ := t.statuses()
		all = slices.DeleteFunc(
			all,
			func(s graph.Status) bool { return s.Name == PullerName || slices.Contains(bystanders, s.Name) },
		)
		booting := slices.ContainsFunc(all, func(s graph.Status) bool { return !s.State.Good() })
		broken := slices.ContainsFunc(
			all,
			func(s graph.Status) bool { return s.State == graph.Failed && s.Restarts >= hopeless },
		)
		t.worked = slices.DeleteFunc(all, func(s graph.Status) bool { return !s.State.Good() })
		if !booting || broken || time.Since(started) > t.stretch(healthDeadline) {
			break
		}
		graph.Sleep(ctx, lookEvery)
	}
	t.network, t.lone = slices.Contains(disturbed, nodeconfig.NetworkService), !t.inTouch()
}

// unwell returns whether there is no point in waiting, and the cause.
func (t *trial) unwell() (final bool, cause error) {
	all, _ := t.statuses()
	for _, before := range t.worked {
		s, _ := graph.Find(all, before.Name)
		if s.State == graph.Failed && s.Restarts-before.Restarts >= hopeless {
			return true, errors.New(graph.Explain(all, s.Name))
		}
		if !s.State.Good() && cause == nil {
			cause = errors.New(graph.Explain(all, s.Name))
		}
	}
	return false, cause
}

// judge returns why the change must be undone, or nil.
func (t *trial) judge(ctx context.Context) error {
	defer t.confirmation.awaited.Store(0)
	began := time.Now()
	wellSince, touched, hold := began, began, holdFor+t.stretch(holdFor)
	for graph.Sleep(ctx, lookEvery) {
		final, cause := t.unwell()
		switch {
		case !t.network || t.lone:
		case t.inTouch():
			touched = time.Now()
		case time.Since(touched) > t.stretch(contactDeadline):
			return fmt.Errorf("it was cut off from all other nodes for %s", t.stretch(contactDeadline))
		case cause == nil:
			cause = errors.New("it is cut off from all other nodes")
		}
		switch {
		case cause != nil && (final || time.Since(began) > t.stretch(healthDeadline)):
			return cause
		case cause != nil:
			wellSince = time.Now()
		case time.Since(wellSince) > hold:
			return t.awaitConfirmation(ctx)
		}
	}
	return errors.New("the node stopped before the change had proved good")
}

func (t *trial) awaitConfirmation(ctx context.Context) error {
	if !t.network || !t.lone {
		return nil
	}
	t.confirmation.awaited.Store(t.revision)
	patience := t.stretch(contactDeadline / 2)
	for began := time.Now(); time.Since(began) < patience && graph.Sleep(ctx, lookEvery); {
		if t.confirmation.Awaited() == 0 {
			return nil
		}
	}
	if t.confirmation.awaited.Swap(0) < 0 {
		return nil
	}
	return fmt.Errorf(
		"it has no other node to tell it that it can be reached, and the CLI did not reach it within %s",
		patience,
	)
}
