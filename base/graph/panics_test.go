package graph_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
)

func TestAPanicInAServicesGoroutineFailsOnlyThatService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs atomic.Int32
		g := graphtest.Run(t, graph.Service{Name: "follower", Run: func(ctx context.Context) error {
			graph.Ready(ctx)
			go func() {
				defer graph.Contain(ctx)
				if runs.Add(1) == 1 {
					panic("broken")
				}
			}()
			<-ctx.Done()
			return ctx.Err()
		}})
		if s, cause := statusOf(g, "follower"); s.State != graph.Failed || cause != "follower: panic: broken" {
			t.Errorf("it is %s: %s", s.State, cause)
		}
		time.Sleep(time.Minute)
		if s, _ := statusOf(g, "follower"); s.State != graph.Running || s.Restarts != 1 {
			t.Errorf("later it is %+v", s)
		}
	})
}

func TestAGoroutineThatOutlivesItsRunStillGetsWhatTheRunNeeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := graph.NewValue[string]("cache")
		replaced, got := make(chan struct{}), make(chan string, 2)
		graphtest.Run(t,
			graph.Service{Name: "membership", Provides: graph.Keys(cache), Run: func(ctx context.Context) error {
				cache.Provide(ctx, "old")
				cache.Withdraw(ctx, errors.New("for the needer to stop"))
				time.Sleep(time.Second)
				cache.Provide(ctx, "new")
				close(replaced)
				return nil
			}},
			graph.Service{Name: "kubernetes", Needs: graph.Keys(cache), Run: func(ctx context.Context) error {
				go func() {
					<-replaced
					got <- cache.Get(ctx)
				}()
				return nil
			}})
		if both := <-got + <-got; both != "oldnew" && both != "newold" {
			t.Errorf("the two runs got %q", both)
		}
	})
}
