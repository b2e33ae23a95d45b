// Package wait waits for nodes: until one is ready, or until any condition holds.
package wait

import (
	"cmp"
	"context"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/retry"
)

const (
	// StartTimeout is how long a node gets to boot and become ready.
	StartTimeout = 15 * time.Minute
	// StopTimeout is more than a node's own deadline for shutting down.
	StopTimeout = 10 * time.Minute
	// SettleTimeout is how long the other nodes get to catch up, after one has restarted or changed something.
	SettleTimeout = 3 * time.Minute

	// Interval is the usual pause between two checks.
	Interval = 500 * time.Millisecond
)

// ErrTimeout is returned by [Within] when its time is up.
var ErrTimeout = reason.WaitTimedOut.New("the time is up")

// A Check reports whether a wait is over. An error ends the wait too.
type Check = func() (done bool, err error)

// Every calls check at once, and again after each pause, until it is done or fails. If ctx ends first, it returns
// ctx's error.
func Every(ctx context.Context, pause time.Duration, check Check) error {
	for range retry.Poll(ctx, pause) {
		if done, err := check(); done || err != nil {
			return err
		}
	}
	return ctx.Err()
}

// Until is [Every] with the usual pause.
func Until(ctx context.Context, check Check) error { return Every(ctx, Interval, check) }

// Within is [Until] with a limit. It never cuts a check short, so the caller can report what the last one saw.
func Within(ctx context.Context, limit time.Duration, check Check) error {
	for range retry.PollFor(ctx, Interval, limit) {
		if done, err := check(); done || err != nil {
			return err
		}
	}
	return cmp.Or(ctx.Err(), ErrTimeout)
}
