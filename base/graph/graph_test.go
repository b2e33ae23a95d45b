package graph_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func quiet(string) *slog.Logger { return slog.New(slog.DiscardHandler) }

func idle(ctx context.Context) error { graph.Ready(ctx); return nil }

func statusOf(g *graph.Graph, name string) (graph.Status, string) {
	synctest.Wait()
	all, _ := g.Statuses()
	s, _ := graph.Find(all, name)
	return s, graph.Explain(all, name)
}

func TestBadShapesAreRefused(t *testing.T) {
	for want, shape := range map[string]func(a, b []graph.Key) []graph.Service{
		"x depends on a, which no service provides": func(a, _ []graph.Key) []graph.Service {
			return []graph.Service{{Name: "x", Needs: a, Run: idle}}
		},
		"a is provided by both x and y": func(a, _ []graph.Key) []graph.Service {
			return []graph.Service{{Name: "x", Provides: a, Run: idle}, {Name: "y", Provides: a, Run: idle}}
		},
		"cycle: x -> y -> x": func(a, b []graph.Key) []graph.Service {
			return []graph.Service{
				{Name: "x", Provides: a, Needs: b, Run: idle},
				{Name: "y", Provides: b, Watches: a, Run: idle},
			}
		},
		"two services are named x": func(_, _ []graph.Key) []graph.Service {
			return []graph.Service{{Name: "x", Run: idle}, {Name: "x", Run: idle}}
		},
	} {
		_, err := graph.New(quiet, shape(graph.Keys(graph.NewValue[int]("a")), graph.Keys(graph.NewValue[int]("b")))...)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestLostValueStopsNeedersAndDegradesWatchers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		etcd, pki := graph.NewValue[int]("etcd"), graph.NewValue[int]("pki")
		lose := make(chan struct{})
		g := graphtest.Run(
			t,
			graph.Service{Name: "consensus", Provides: graph.Keys(etcd), Run: func(ctx context.Context) error {
				etcd.Provide(ctx, 1)
				<-lose
				etcd.Withdraw(ctx, errors.New("no quorum"))
				return nil
			}},
			graph.Service{
				Name:     "pki",
				Needs:    graph.Keys(etcd),
				Provides: graph.Keys(pki),
				Run: func(ctx context.Context) error {
					pki.Provide(ctx, etcd.Get(ctx))
					return nil
				},
			},
			graph.Service{Name: "apiserver", Watches: graph.Keys(pki), Run: idle},
		)
		if s, why := statusOf(g, "apiserver"); s.State != graph.Running || why != "" {
			t.Fatalf("apiserver is %s: %s", s.State, why)
		}
		close(lose)
		s, why := statusOf(g, "apiserver")
		if want := "apiserver waits for pki, which waits for consensus: no quorum"; s.State != graph.Degraded ||
			s.Restarts != 0 ||
			why != want {
			t.Errorf("apiserver is %s after %d restarts: %s", s.State, s.Restarts, why)
		}
		if s, _ := statusOf(g, "pki"); s.State != graph.Waiting {
			t.Errorf("pki is %s", s.State)
		}
	})
}

func TestBackoffGrowsToItsCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		starts := make(chan time.Time, 1000)
		g := graphtest.Run(t, graph.Service{Name: "x", Run: func(context.Context) error {
			starts <- time.Now()
			panic("boom")
		}})
		last, limit := <-starts, 250*time.Millisecond
		for range 12 {
			next := <-starts
			if gap := next.Sub(last); gap < limit/2 || gap > limit {
				t.Errorf("waited %s, want %s to %s", gap, limit/2, limit)
			}
			last, limit = next, min(2*limit, 30*time.Second)
		}
		if s, why := statusOf(g, "x"); s.Restarts != 12 || why != "x: panic: boom" {
			t.Errorf("%d restarts: %s", s.Restarts, why)
		}
	})
}

func TestUndeclaredUseFailsTheService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := graph.NewValue[int]("v")
		g := graphtest.Run(t, graph.Service{Name: "x", Run: func(ctx context.Context) error { v.Get(ctx); return nil }})
		if _, why := statusOf(g, "x"); !strings.Contains(why, "x did not declare that it would need v") {
			t.Error(why)
		}
	})
}

func TestShutdownGoesPastAHangAndEndsWithTheLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var order []string
		record := func(ctx context.Context, name string) error {
			<-ctx.Done()
			mu.Lock()
			defer mu.Unlock()
			if errors.Is(context.Cause(ctx), graph.ErrShutdown) {
				order = append(order, name)
			}
			return nil
		}
		disk, release := graph.NewValue[int]("disk"), make(chan struct{})
		defer close(release)
		g, err := graph.New(
			quiet,
			graph.Service{
				Name:    "api",
				Last:    true,
				Watches: graph.Keys(disk),
				Run:     func(ctx context.Context) error { return record(ctx, "api") },
			},
			graph.Service{Name: "disk", Provides: graph.Keys(disk), Run: func(ctx context.Context) error {
				disk.Provide(ctx, 1)
				return record(ctx, "disk")
			}},
			graph.Service{
				Name:        "stuck",
				Watches:     graph.Keys(disk),
				StopTimeout: time.Minute,
				Run:         func(context.Context) error { <-release; return nil },
			},
		)
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		g.Run(ctx)
		if took := time.Since(began); took != 61*time.Second || !slices.Equal(order, []string{"disk", "api"}) {
			t.Errorf("stopped %v after %s", order, took)
		}
		if s, _ := statusOf(g, "stuck"); !strings.Contains(s.LastError, "left behind") {
			t.Errorf("stuck: %q", s.LastError)
		}
	})
}

func TestADeclinedValueTurnsItsNeedersOffAndDegradesNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		secrets, etcd, wanted := graph.NewValue[int]("secrets"), graph.NewValue[int]("etcd"), make(chan bool)
		g := graphtest.Run(
			t,
			graph.Service{Name: "secrets", Provides: graph.Keys(secrets), Run: func(ctx context.Context) error {
				for want := range wanted {
					secrets.Provide(ctx, 1)
					if !want {
						secrets.Decline(ctx, "a worker")
					}
				}
				return nil
			}},
			graph.Service{
				Name:     "consensus",
				Needs:    graph.Keys(secrets),
				Provides: graph.Keys(etcd),
				Run:      func(ctx context.Context) error { etcd.Provide(ctx, 1); return nil },
			},
			graph.Service{Name: "backups", Needs: graph.Keys(etcd), Run: idle},
			graph.Service{Name: "api", Watches: graph.Keys(etcd), Run: idle},
		)
		defer close(wanted)
		for _, state := range []graph.State{graph.Off, graph.Running, graph.Off} {
			wanted <- state == graph.Running
			states := map[string]graph.State{
				"secrets":   graph.Running,
				"consensus": state,
				"backups":   state,
				"api":       graph.Running,
			}
			for name, want := range states {
				s, cause := statusOf(g, name)
				if s.State != want || cause != "" || want == graph.Off && s.Detail != "a worker" {
					t.Errorf("%s should be %s, and is %+v: %s", name, want, s, cause)
				}
			}
		}
	})
}
