package rig

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/retry"
)

// Equal fails the test, and goes on, unless got is want.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// Must returns a function that takes the results of a call, and ends the test if the call failed.
func Must[T any](t testing.TB) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		check(t, err)
		return value
	}
}

// Throughout repeats a check, which must hold every time, until stop is called.
// It rests longer after a slow check, lest it starve the node that it watches.
func Throughout(t testing.TB, what string, holds func() error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for more := true; more; {
			began := time.Now()
			if err := holds(); err != nil && t.Context().Err() == nil {
				t.Errorf("%s was interrupted: %v", what, err)
			}
			more = retry.Sleep(ctx, min(max(4*time.Since(began), 2*time.Second), 10*time.Second))
		}
	})
	t.Cleanup(running.Wait)
	return func() {
		cancel()
		running.Wait()
	}
}
