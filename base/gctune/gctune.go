// Package gctune makes a process cheaper while it has little to do, as a node's
// processes mostly have. It goes by how fast the process allocates.
package gctune

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	window = 20 * time.Second
	// A process is idle after a window in which it allocated less than this.
	maxBytes = 20 << 20
)

// A Saving is told each time that the process becomes idle, or busy again.
type Saving func(idle bool)

// Heap lets an idle heap grow by a quarter between collections, where a busy one doubles.
func Heap(idle bool) {
	if !idle {
		debug.SetGCPercent(100)
		return
	}
	debug.SetGCPercent(25)
	debug.FreeOSMemory() // or else the memory of the busy time would take minutes to go back to the kernel
}

// Timers lets the kernel delay an idle process's timers by 10 ms, so that its
// hundreds of pollers share wake-ups. Children inherit that, so it is not for
// a process that starts containers.
func Timers(idle bool) {
	slack := 50 * time.Microsecond // the kernel's default
	if idle {
		slack = 10 * time.Millisecond
	}
	// Not syscall.AllThreadsSyscall: that stops the world until every thread answers, even one that is stuck on a
	// dead mount.
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		path := "/proc/" + thread.Name() + "/timerslack_ns"
		_ = os.WriteFile(path, fmt.Append(nil, slack.Nanoseconds()), 0) // the thread may have ended
	}
}

// Follow applies the savings until ctx ends.
func Follow(ctx context.Context, savings ...Saving) {
	collected := make(chan struct{}, 1)
	signalCollections(ctx, collected)
	follow(ctx, collected, allocated, func(idle bool) {
		for _, save := range savings {
			save(idle)
		}
	})
}

// follow also looks after each collection, so that a burst of work is noticed early.
func follow(ctx context.Context, collected <-chan struct{}, allocated func() uint64, tell Saving) {
	ticker := time.NewTicker(window)
	defer ticker.Stop()
	idle, before := false, allocated()
	for {
		windowEnded := false
		select {
		case <-ticker.C:
			windowEnded = true
		case <-collected:
		case <-ctx.Done():
			return
		}
		now := allocated()
		quiet := now-before < maxBytes
		// It becomes busy at once, but idle only after a whole window.
		if quiet != idle && (windowEnded || !quiet) {
			idle = quiet
			tell(idle)
		}
		if windowEnded {
			before = now
		}
	}
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// signalCollections sends after each collection, which finds the object made here to be garbage.
func signalCollections(ctx context.Context, collected chan<- struct{}) {
	runtime.AddCleanup(new([32]byte), func(struct{}) {
		select {
		case collected <- struct{}{}:
		default:
		}
		if ctx.Err() == nil {
			signalCollections(ctx, collected)
		}
	}, struct{}{})
}
