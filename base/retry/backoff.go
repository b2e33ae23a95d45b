package retry

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// A Backoff gives delays that double from First up to Max. Only one goroutine may use it.
type Backoff struct {
	First, Max time.Duration
	// Extra is added at each doubling. With First and Extra of one second, the delays are 1, 3, 7 and 15 seconds.
	Extra time.Duration
	// Jitter shortens each delay by up to half, at random, so that many clients do not all come back at once.
	Jitter bool

	doubling *backoff.ExponentialBackOff
}

// Next returns the delay before the next attempt.
func (b *Backoff) Next() time.Duration {
	if b.doubling == nil {
		// Doubling a delay and adding Extra is the same as doubling the sum of the two.
		b.doubling = &backoff.ExponentialBackOff{
			InitialInterval: b.First + b.Extra,
			MaxInterval:     b.Max + b.Extra,
			Multiplier:      2,
		}
	}
	delay := b.doubling.NextBackOff() - b.Extra
	if b.Jitter {
		delay -= rand.N(delay/2 + 1)
	}
	return delay
}

// Wait sleeps for the next delay. It returns false if ctx ends first.
func (b *Backoff) Wait(ctx context.Context) bool { return Sleep(ctx, b.Next()) }

// Reset starts again from First. Call it after a success.
func (b *Backoff) Reset() { b.doubling = nil }
