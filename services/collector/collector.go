// Package collector sets Go's garbage collector by how busy the process is.
//
// By default a heap grows to twice what is live. That suits a busy process, and
// wastes memory in one that is idle, as a node's processes mostly are.
package collector

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	busyPercent, idlePercent = 100, 25
	// A process is idle after a window in which it allocated less than idleRate, in bytes a second.
	window   = 20 * time.Second
	idleRate = 1 << 20
)

// Govern runs until ctx ends.
func Govern(ctx context.Context) {
	collected := make(chan struct{}, 1)
	notify(ctx, collected)
	govern(ctx, collected, allocated, func(percent int) {
		if debug.SetGCPercent(percent); percent == idlePercent {
			debug.FreeOSMemory() // what the busy spell left would otherwise go back over minutes
		}
	})
}

// govern also looks after each collection, so a burst of work pays for few idle-sized ones.
func govern(ctx context.Context, collected <-chan struct{}, allocated func() uint64, set func(percent int)) {
	ticker := time.NewTicker(window)
	defer ticker.Stop()
	for percent, before := busyPercent, allocated(); ; {
		windowEnded := false
		select {
		case <-ticker.C:
			windowEnded = true
		case <-collected:
		case <-ctx.Done():
			return
		}
		wanted, now := percent, allocated()
		if now-before > idleRate*uint64(window.Seconds()) {
			wanted = busyPercent
		} else if windowEnded {
			wanted = idlePercent
		}
		if windowEnded {
			before = now
		}
		if wanted != percent {
			percent = wanted
			set(percent)
		}
	}
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// notify signals after each collection, which finds the object made here to be garbage.
func notify(ctx context.Context, collected chan<- struct{}) {
	runtime.AddCleanup(new([32]byte), func(struct{}) {
		select {
		case collected <- struct{}{}:
		default:
		}
		if ctx.Err() == nil {
			notify(ctx, collected)
		}
	}, struct{}{})
}
