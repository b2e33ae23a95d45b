// Package graphtest runs services inside a test.
package graphtest

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/retry"
)

// Run runs the services until the test ends, with their logs in the test's.
func Run(t *testing.T, services ...graph.Service) *graph.Graph {
	t.Helper()
	g, err := graph.New(func(name string) *slog.Logger {
		return slog.New(slog.NewTextHandler(t.Output(), nil)).With("service", name)
	}, services...)
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() { g.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return g
}

// Given returns a value, and a service that provides content as that value.
func Given[T any](name string, content T) (*graph.Value[T], graph.Service) {
	v := graph.NewValue[T](name)
	return v, graph.Service{Name: name, Provides: graph.Keys(v), Run: func(ctx context.Context) error {
		v.Provide(ctx, content)
		return nil
	}}
}

// Eventually calls check until it returns nil, and fails the test with its
// last error if that takes longer than timeout.
func Eventually(t testing.TB, timeout time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(timeout)
	backoff := retry.Backoff{First: 20 * time.Millisecond, Max: time.Second}
	for {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", timeout, err)
		}
		time.Sleep(backoff.Next()) // not Wait: a clean-up calls this after the test's context has ended
	}
}
