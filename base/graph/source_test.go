package graph_test

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/reconcile"
)

func TestASourceAnnouncesOnlyChangesOfItsValues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		value, contexts := graph.NewValue[int]("value"), make(chan context.Context, 1)
		provide := func(ctx context.Context) error {
			contexts <- ctx
			return nil
		}
		var steps atomic.Int32
		count := func(context.Context) (reconcile.Next, error) {
			steps.Add(1)
			return reconcile.OnChange(), nil
		}
		watch := func(ctx context.Context) error {
			return reconcile.Loop{Inputs: reconcile.On(graph.Source(ctx, value)), Step: count}.Run(ctx)
		}
		graphtest.Run(t,
			graph.Service{Name: "provider", Provides: graph.Keys(value), Run: provide},
			graph.Service{Name: "watcher", Watches: graph.Keys(value), Run: watch})
		expect := func(want int32) {
			t.Helper()
			synctest.Wait()
			if got := steps.Load(); got != want {
				t.Errorf("there were %d steps, want %d", got, want)
			}
		}
		provider := <-contexts
		expect(1)
		value.Provide(provider, 1)
		expect(2)
		graph.Describe(provider, "a change of something else")
		expect(2)
		value.Withdraw(provider, io.EOF)
		expect(3)
	})
}
