// Package retry holds the ways to wait before trying again: a sleep that a context ends, a poll at a fixed interval,
// and a backoff whose delay grows.
package retry

import (
	"context"
	"iter"
	"time"
)

// Sleep waits for d. It returns false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	if ctx.Err() != nil {
		return false
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// Poll runs the body of a loop at once, and again an interval after each round, until ctx ends. The first round runs
// even if ctx has ended already.
//
//	for range retry.Poll(ctx, time.Second) {
//		if ready() {
//			return nil
//		}
//	}
//	return ctx.Err()
func Poll(ctx context.Context, interval time.Duration) iter.Seq[struct{}] {
	return func(yield func(struct{}) bool) {
		for yield(struct{}{}) {
			if !Sleep(ctx, interval) {
				return
			}
		}
	}
}

// PollFor is like [Poll], but also gives up after the first round that ends later than the timeout. Unlike a deadline
// on ctx, the timeout never interrupts a round, so the last round's error says what was wrong.
func PollFor(ctx context.Context, interval, timeout time.Duration) iter.Seq[struct{}] {
	return func(yield func(struct{}) bool) {
		began := time.Now()
		for range Poll(ctx, interval) {
			if !yield(struct{}{}) || time.Since(began) > timeout {
				return
			}
		}
	}
}
