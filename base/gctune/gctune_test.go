package gctune

import (
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestIdlenessTakesAWindowAndWorkIsNoticedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var bytes atomic.Uint64
		var idle atomic.Bool
		collected := make(chan struct{})
		go follow(t.Context(), collected, bytes.Load, idle.Store)
		expect := func(when string, want bool) {
			if synctest.Wait(); idle.Load() != want {
				t.Errorf("%s idle is %v", when, idle.Load())
			}
		}
		expect("at first", false)
		bytes.Add(100 << 20)
		time.Sleep(window)
		expect("after a busy window", false)
		time.Sleep(window)
		expect("after a quiet window", true)
		bytes.Add(100 << 20)
		collected <- struct{}{}
		expect("at the first collection of a burst", false)
	})
}

func TestEveryCollectionIsNoticed(t *testing.T) {
	collected := make(chan struct{}, 1)
	signalCollections(t.Context(), collected)
	for noticed, deadline := 0, time.After(time.Minute); noticed < 3; {
		runtime.GC()
		select {
		case <-collected:
			noticed++
		case <-deadline:
			t.Fatalf("%d were noticed", noticed)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

var garbage []byte

func TestTheRuntimeStillCountsWhatIsAllocated(t *testing.T) {
	before := allocated()
	garbage = make([]byte, maxBytes)
	if grown := allocated() - before; grown < uint64(len(garbage)) {
		t.Errorf("%d bytes were allocated, and %d counted", len(garbage), grown)
	}
}
