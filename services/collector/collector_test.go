package collector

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
		var percent atomic.Int64
		collected := make(chan struct{})
		go govern(t.Context(), collected, bytes.Load, func(p int) { percent.Store(int64(p)) })
		expect := func(when string, want int64) {
			if synctest.Wait(); percent.Load() != want {
				t.Errorf("%s it is %d", when, percent.Load())
			}
		}
		expect("at first", 0)
		bytes.Add(100 << 20)
		time.Sleep(window)
		expect("after a busy window", 0)
		time.Sleep(window)
		expect("after a quiet window", idlePercent)
		bytes.Add(100 << 20)
		collected <- struct{}{}
		expect("at the first collection of a burst", busyPercent)
	})
}

func TestEveryCollectionIsNoticed(t *testing.T) {
	collected := make(chan struct{}, 1)
	notify(t.Context(), collected)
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
