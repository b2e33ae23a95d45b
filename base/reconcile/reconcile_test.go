package reconcile

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/base/notify"
)

func TestWhenTheNextStepComes(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		next     Next
		takes    time.Duration
		throttle bool
		changes  []time.Duration
		want     []int64 // when each step began, in milliseconds
	}{
		"no change":             {next: OnChange(), want: []int64{0}},
		"at each change":        {next: OnChange(), changes: []time.Duration{5 * ms, 9 * ms}, want: []int64{0, 5, 9}},
		"changes during a step": {takes: 10 * ms, changes: []time.Duration{5 * ms, 9 * ms}, want: []int64{0, 10}},
		"a change comes first": {
			next:    Within(1500 * ms),
			changes: []time.Duration{100 * ms},
			want:    []int64{0, 100, 1600},
		},
		"a change is ignored": {next: After(1500 * ms), changes: []time.Duration{100 * ms}, want: []int64{0, 1500}},
		"done":                {next: Done(), changes: []time.Duration{100 * ms}, want: []int64{0}},
		"a rest":              {takes: 10 * ms, throttle: true, changes: []time.Duration{ms}, want: []int64{0, 50}},
		"the longest rest":    {takes: 500 * ms, throttle: true, changes: []time.Duration{ms}, want: []int64{0, 1500}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
				defer cancel()
				var quiet, input notify.Notifier
				for _, at := range c.changes {
					time.AfterFunc(at, input.Notify)
				}
				began := time.Now()
				var got []int64
				step := func(context.Context) (Next, error) {
					got = append(got, time.Since(began).Milliseconds())
					time.Sleep(c.takes)
					return c.next, nil
				}
				err := Loop{Inputs: On(&quiet, &input), Step: step, Throttle: c.throttle}.Run(ctx)
				if err != nil || !slices.Equal(got, c.want) {
					t.Errorf("the steps began at %v, want %v; error: %v", got, c.want, err)
				}
			})
		})
	}
}

func TestAnErrorEndsTheLoop(t *testing.T) {
	loop := Loop{Step: func(context.Context) (Next, error) { return Within(0), io.EOF }}
	if err := loop.Run(t.Context()); !errors.Is(err, io.EOF) {
		t.Errorf("the loop returned %v", err)
	}
}
