package retry

import (
	"context"
	"iter"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		began := time.Now()
		if !Sleep(ctx, time.Second) {
			t.Error("a sleep within the deadline was cut short")
		}
		if Sleep(ctx, time.Hour) || time.Since(began) != 3*time.Second {
			t.Errorf("a sleep past the deadline ended after %s, or reported success", time.Since(began))
		}
		if Sleep(ctx, 0) {
			t.Error("a sleep succeeded after its context had ended")
		}
	})
}

// starts returns the second at which each round of a poll began. A round takes one second.
func starts(poll iter.Seq[struct{}]) []int {
	began := time.Now()
	var seconds []int
	for range poll {
		seconds = append(seconds, int(time.Since(began).Seconds()))
		time.Sleep(time.Second)
	}
	return seconds
}

func TestPollPausesBetweenRoundsUntilItsContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second)
		defer cancel()
		if got := starts(Poll(ctx, 2*time.Second)); !slices.Equal(got, []int{0, 3, 6}) {
			t.Errorf("the rounds began at %v", got)
		}
		if got := starts(Poll(ctx, 2*time.Second)); len(got) != 1 {
			t.Errorf("an ended context had %d rounds, want 1", len(got))
		}
	})
}

func TestPollForTriesOnceMoreAfterItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if got := starts(PollFor(t.Context(), 2*time.Second, 5*time.Second)); !slices.Equal(got, []int{0, 3, 6}) {
			t.Errorf("the rounds began at %v", got)
		}
	})
}

func TestBackoffDoublesUpToItsMaximumAndResets(t *testing.T) {
	for name, c := range map[string]struct {
		backoff Backoff
		want    []time.Duration
	}{
		"plain":      {Backoff{First: 100, Max: 500}, []time.Duration{100, 200, 400, 500, 500}},
		"with extra": {Backoff{First: 100, Extra: 100, Max: 1000}, []time.Duration{100, 300, 700, 1000, 1000}},
		"constant":   {Backoff{First: 100, Max: 100}, []time.Duration{100, 100}},
	} {
		for range 2 {
			var got []time.Duration
			for range c.want {
				got = append(got, c.backoff.Next())
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("%s: the delays are %v, want %v", name, got, c.want)
			}
			c.backoff.Reset()
		}
	}
}

func TestJitterStaysBetweenHalfAndAll(t *testing.T) {
	backoff := Backoff{First: time.Second, Max: time.Second, Jitter: true}
	seen := map[time.Duration]bool{}
	for range 1000 {
		delay := backoff.Next()
		if delay < time.Second/2 || delay > time.Second {
			t.Fatalf("a delay of %s", delay)
		}
		seen[delay] = true
	}
	if len(seen) == 1 {
		t.Error("all delays were the same")
	}
}
