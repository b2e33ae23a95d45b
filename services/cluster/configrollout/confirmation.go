package configrollout

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/keelson-os/keelson/base/retry"
)

// A Confirmation is how a node with no peers learns that it can still be reached after a change of its network: the
// CLI calls it, and confirms the revision.
type Confirmation struct {
	// awaited is the revision that waits for a confirmation, its negative once it has had one, or else 0.
	awaited atomic.Int64
}

// Awaited returns the revision that lacks only a confirmation, or 0.
func (c *Confirmation) Awaited() int64 { return max(c.awaited.Load(), 0) }

// Give confirms a revision, and reports whether that was awaited.
func (c *Confirmation) Give(revision int64) bool {
	return revision > 0 && c.awaited.CompareAndSwap(revision, -revision)
}

// await reports whether a revision is confirmed in time. Every confirmation that Give has accepted counts.
func (c *Confirmation) await(ctx context.Context, revision int64, timeout time.Duration) bool {
	c.awaited.Store(revision)
	for range retry.PollFor(ctx, pollInterval, timeout) {
		if c.Awaited() == 0 {
			break
		}
	}
	return c.awaited.Swap(0) < 0
}
