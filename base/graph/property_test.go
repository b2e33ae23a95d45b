package graph_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/retry"
)

type fate int

const (
	fails fate = iota
	panics
	withdraws
	replaces
	hangs // when next told to stop
	works
)

const stopTimeout = 5 * time.Second

// actor is a scripted service. It checks the graph's promises from the inside.
type actor struct {
	world          *world
	name           string
	value          *graph.Value[int]
	needs, watches []*actor
	script         []fate // one for each run; later runs work
	pause          time.Duration

	runs, provided int
	alive          bool
	abandonedAt    time.Time // when a hanging run stops counting as alive
}

type world struct {
	sync.Mutex
	actors     []*actor
	violations []string
	release    chan struct{}
}

func (a *actor) counts() bool { return a.alive || time.Now().Before(a.abandonedAt) }

// checkDependents holds when a starts or is told to stop.
func (a *actor) checkDependents(moment string, watchersToo bool) {
	for _, d := range a.world.actors {
		if d.counts() && (slices.Contains(d.needs, a) || watchersToo && slices.Contains(d.watches, a)) {
			a.violate(moment + " while its dependent " + d.name + " is alive")
		}
	}
}

func (a *actor) violate(what string) {
	a.world.violations = append(a.world.violations, a.name+" "+what)
}

func (a *actor) locked(f func()) {
	a.world.Lock()
	defer a.world.Unlock()
	f()
}

func (a *actor) provide(ctx context.Context) {
	var next int
	a.locked(func() { a.provided++; next = a.provided })
	a.value.Provide(ctx, next)
}

func (a *actor) inputs(ctx context.Context) (got []int) {
	for _, n := range a.needs {
		got = append(got, n.value.Get(ctx))
	}
	return got
}

func (a *actor) run(ctx context.Context) error {
	inputs, fate := a.inputs(ctx), works
	a.locked(func() {
		if a.counts() || slices.Contains(inputs, 0) {
			a.violate(fmt.Sprintf("started twice, or without its needs: %v", inputs))
		}
		a.checkDependents("started", false)
		if a.runs < len(a.script) {
			fate = a.script[a.runs]
		}
		a.runs, a.alive = a.runs+1, true
	})
	if retry.Sleep(ctx, a.pause) {
		a.provide(ctx)
	}
	if retry.Sleep(ctx, a.pause) {
		switch fate {
		case fails, panics:
			a.locked(func() { a.alive = false })
			if fate == panics {
				panic("scripted")
			}
			return errors.New("scripted")
		case withdraws:
			a.value.Withdraw(ctx, errors.New("scripted"))
			retry.Sleep(ctx, a.pause)
			a.provide(ctx)
		case replaces:
			a.provide(ctx)
		case hangs, works:
		}
	}
	<-ctx.Done()
	final := a.inputs(ctx)
	a.locked(func() {
		if !slices.Equal(final, inputs) {
			a.violate(fmt.Sprintf("saw its needs change from %v to %v", inputs, final))
		}
		a.checkDependents("was told to stop", errors.Is(context.Cause(ctx), graph.ErrShutdown))
		if fate == hangs {
			a.alive, a.abandonedAt = false, time.Now().Add(stopTimeout)
		}
	})
	if fate == hangs {
		<-a.world.release
		a.value.Provide(ctx, 0) // must be ignored
		return nil
	}
	time.Sleep(a.pause)
	a.locked(func() { a.alive = false })
	return nil
}

func drawWorld(t *rapid.T) (*world, []graph.Service) {
	w := &world{release: make(chan struct{})}
	var services []graph.Service
	for i := range rapid.IntRange(1, 12).Draw(t, "services") {
		a := &actor{world: w, name: strconv.Itoa(i), value: graph.NewValue[int](strconv.Itoa(i)),
			pause: time.Duration(rapid.IntRange(0, 2000).Draw(t, "pause")) * time.Millisecond}
		for _, f := range rapid.SliceOfN(rapid.IntRange(0, int(works)), 0, 4).Draw(t, "script") {
			a.script = append(a.script, fate(f))
		}
		s := graph.Service{Name: a.name, Provides: graph.Keys(a.value), Run: a.run, StopTimeout: stopTimeout}
		for _, earlier := range w.actors {
			switch rapid.IntRange(0, 4).Draw(t, "edge") {
			case 3:
				a.needs, s.Needs = append(a.needs, earlier), append(s.Needs, earlier.value)
			case 4:
				a.watches, s.Watches = append(a.watches, earlier), append(s.Watches, earlier.value)
			}
		}
		w.actors, services = append(w.actors, a), append(services, s)
	}
	return w, rapid.Permutation(services).Draw(t, "order")
}

// A failure prints its seed; -rapid.seed replays it. A goroutine that leaks
// fails the synctest bubble.
func TestRandomGraphsKeepOrderAndSettle(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			w, services := drawWorld(t)
			g, err := graph.New(quiet, services...)
			if err != nil {
				t.Fatal(err)
			}
			ctx, cancel := context.WithCancel(context.Background())
			var running sync.WaitGroup
			running.Go(func() { g.Run(ctx) })
			for _, i := range rapid.SliceOfN(rapid.IntRange(0, len(services)-1), 0, 8).Draw(t, "restarts") {
				time.Sleep(time.Duration(rapid.IntRange(0, 6000).Draw(t, "delay")) * time.Millisecond)
				if err := g.Restart(strconv.Itoa(i)); err != nil {
					t.Error(err)
				}
			}
			if rapid.Bool().Draw(t, "settle") {
				time.Sleep(time.Hour)
				all, _ := g.Statuses()
				for _, s := range all {
					if s.State != graph.Running {
						t.Errorf("never settled: %s", graph.Explain(all, s.Name))
					}
				}
			}
			synctest.Wait()
			cancel()
			running.Wait()
			w.Lock()
			for _, a := range w.actors {
				if a.counts() {
					a.violate("outlived the graph")
				}
			}
			for _, v := range w.violations {
				t.Error(v)
			}
			w.Unlock()
			close(w.release)
		})
	})
}
