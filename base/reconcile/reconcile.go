// Package reconcile runs the loop of a reconciler: look at the present state, act on it, and wait until there is a
// reason to look again.
package reconcile

import (
	"context"
	"reflect"
	"time"

	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/base/retry"
)

// A Loop calls Step at once, and again whenever the last step's [Next] says so.
type Loop struct {
	// Inputs are what Step reads. A change during a step is not missed: it causes another step.
	Inputs []notify.Source
	// Step does one round of work. An error ends the loop, so a step that wants to try again returns [After] or
	// [Within] instead.
	Step func(ctx context.Context) (Next, error)
	// Throttle is for work that grows with the cluster. After each step the loop rests four times as long as the step
	// took, so that it works at most a fifth of the time. A rest is never longer than a second, since the step may
	// only have waited for a busy machine.
	Throttle bool
}

// On lists the inputs of a [Loop].
func On(inputs ...notify.Source) []notify.Source { return inputs }

// Next says when the next step is due. The zero value is [OnChange].
type Next struct {
	delay         time.Duration
	timed         bool
	ignoreChanges bool
	done          bool
}

// OnChange asks for the next step when an input changes.
func OnChange() Next { return Next{} }

// Within asks for the next step when an input changes, or after d at the latest.
func Within(d time.Duration) Next { return Next{delay: d, timed: true} }

// After asks for the next step after d, and no sooner even if an input changes.
func After(d time.Duration) Next { return Next{delay: d, timed: true, ignoreChanges: true} }

// Done ends the loop.
func Done() Next { return Next{done: true} }

// Run returns the error of a step, or nil once ctx has ended or a step has returned [Done].
func (l Loop) Run(ctx context.Context) error {
	for ctx.Err() == nil {
		changes := make([]<-chan struct{}, len(l.Inputs))
		for i, input := range l.Inputs {
			changes[i] = input.Changed()
		}
		began := time.Now()
		next, err := l.Step(ctx)
		if err != nil || next.done {
			return err
		}
		if l.Throttle {
			retry.Sleep(ctx, min(4*time.Since(began), time.Second))
		}
		next.wait(ctx, changes)
	}
	return nil
}

func (n Next) wait(ctx context.Context, changes []<-chan struct{}) {
	if n.timed {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, n.delay)
		defer cancel()
	}
	if n.ignoreChanges {
		changes = nil
	}
	var cases []reflect.SelectCase
	for _, c := range append(changes, ctx.Done()) {
		cases = append(cases, reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(c)})
	}
	reflect.Select(cases)
}
