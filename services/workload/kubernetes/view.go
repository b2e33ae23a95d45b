package kubernetes

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// A View is PID 1's graph and the kubernetes process's, seen as one.
type View struct {
	mu      sync.Mutex
	own     *graph.Graph
	conn    *conn          // nil while the process is away
	remote  []graph.Status // its services
	earlier map[string]int // how often each was started by earlier processes
	addons  []kubelink.Addon
	changed chan struct{}
}

// NewView returns an empty view.
func NewView() *View { return &View{earlier: map[string]int{}, changed: make(chan struct{})} }

// Follow adds PID 1's graph, and follows it until ctx ends. Call it before the graph runs.
func (v *View) Follow(ctx context.Context, own *graph.Graph) {
	v.change(func() { v.own = own })
	go func() {
		for ctx.Err() == nil {
			_, changed := own.Statuses()
			v.change(func() {})
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}()
}

// Statuses is like [graph.Graph.Statuses].
func (v *View) Statuses() ([]graph.Status, <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	own, _ := v.own.Statuses()
	return slices.Concat(own, v.remote), v.changed
}

// Addons returns their states, on the lead controller.
func (v *View) Addons() []kubelink.Addon {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.addons
}

// Restart is like [graph.Graph.Restart].
func (v *View) Restart(name string) error {
	v.mu.Lock()
	s, remote := graph.Find(v.remote, name)
	c := v.conn
	v.mu.Unlock()
	switch {
	case s.State == graph.Off:
		return nil
	case !remote:
		return v.own.Restart(name)
	case c == nil || kubelink.StartsOnce(name):
		return v.own.Restart(Name)
	default:
		return c.Send(kubelink.Down{Restart: name})
	}
}

func (v *View) change(f func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	f()
	close(v.changed)
	v.changed = make(chan struct{})
}

func (v *View) expect(names []string) {
	v.change(func() {
		for _, name := range names {
			v.remote = append(v.remote, away(graph.Status{Name: name, Needs: []string{Name}}))
		}
	})
}

// away is how a service looks while its process is not there.
func away(s graph.Status) graph.Status {
	s.State, s.Since, s.BlockedOn, s.PID, s.Detail = graph.Waiting, time.Now(), Name, 0, ""
	return s
}

func (v *View) update(c *conn, config kubelink.Config, reported []graph.Status) {
	v.change(func() {
		v.conn = c
		for i, old := range v.remote {
			s, ok := graph.Find(reported, old.Name)
			if !ok {
				v.remote[i].State, v.remote[i].BlockedOn, v.remote[i].Detail = graph.Off, "", config.Off(old.Name)
				continue
			}
			s.Needs = append([]string{Name}, s.Needs...)
			if s.FirstStarted == 0 {
				s.Restarts = old.Restarts
			} else {
				s.Restarts += v.earlier[s.Name]
			}
			s.LastError = cmp.Or(s.LastError, old.LastError)
			s.FirstStarted, s.FirstReady = cmp.Or(
				old.FirstStarted,
				s.FirstStarted,
			), cmp.Or(
				old.FirstReady,
				s.FirstReady,
			)
			v.remote[i] = s
		}
	})
}

func (v *View) detach(c *conn) {
	v.change(func() {
		if v.conn != c {
			return
		}
		v.conn, v.addons = nil, nil
		for i, s := range v.remote {
			if s.FirstStarted != 0 && s.State != graph.Off {
				v.earlier[s.Name] = s.Restarts + 1
			}
			v.remote[i] = away(s)
		}
	})
}
