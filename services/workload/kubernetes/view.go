package kubernetes

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// A View is PID 1's graph and the kubernetes process's, seen as one.
type View struct {
	mu      sync.Mutex
	own     *graph.Graph
	link    *link          // nil while the process does not run
	remote  []graph.Status // its services
	earlier map[string]int // how often each was started by earlier processes
	addons  []kubelink.Addon
	changes notify.Notifier
}

// NewView returns an empty view.
func NewView() *View { return &View{earlier: map[string]int{}} }

// Follow adds PID 1's graph, and follows it until ctx ends. Call it before the graph runs.
func (v *View) Follow(ctx context.Context, own *graph.Graph) {
	v.change(func() { v.own = own })
	passOn := func(context.Context) (reconcile.Next, error) {
		v.changes.Notify()
		return reconcile.OnChange(), nil
	}
	go func() { _ = reconcile.Loop{Inputs: reconcile.On(own), Step: passOn}.Run(ctx) }() // the step never fails
}

// Changed returns a channel that is closed when any status may have changed.
func (v *View) Changed() <-chan struct{} { return v.changes.Changed() }

// Statuses is like [graph.Graph.Statuses].
func (v *View) Statuses() ([]graph.Status, <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	changed := v.changes.Changed()
	own, _ := v.own.Statuses()
	return slices.Concat(own, v.remote), changed
}

// Addons returns the states of the add-ons, which only the active controller knows.
func (v *View) Addons() []kubelink.Addon {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.addons
}

// Restart is like [graph.Graph.Restart].
func (v *View) Restart(name string) error {
	v.mu.Lock()
	s, remote := graph.Find(v.remote, name)
	l := v.link
	v.mu.Unlock()
	switch {
	case s.State == graph.Off:
		return nil
	case !remote:
		return v.own.Restart(name)
	case l == nil || kubelink.StartsOnce(name):
		return v.own.Restart(Name)
	default:
		return l.Send(kubelink.Down{Restart: name})
	}
}

func (v *View) change(f func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	f()
	v.changes.Notify()
}

func (v *View) setAddons(states []kubelink.Addon) {
	v.change(func() { v.addons = states })
}

// expect lists the process's services before it has first run.
func (v *View) expect(services []kubelink.Service) {
	v.change(func() {
		for _, s := range services {
			status := graph.Status{Name: s.Name, Description: s.Description, Group: kubelink.Group}
			status.Needs = []string{Name}
			v.remote = append(v.remote, withoutProcess(status))
		}
	})
}

// withoutProcess is how a service looks while its process does not run.
func withoutProcess(s graph.Status) graph.Status {
	s.State = graph.Waiting
	s.Reason = reason.ServiceWaiting
	s.BlockedOn = Name
	s.Since = time.Now()
	s.PID, s.Detail = 0, ""
	return s
}

// update takes the statuses that a process has reported. A service that is not among them is off.
func (v *View) update(l *link, config kubelink.Config, reported []graph.Status) {
	v.change(func() {
		v.link = l
		for i, old := range v.remote {
			if s, ok := graph.Find(reported, old.Name); ok {
				v.remote[i] = merge(old, s, v.earlier[s.Name])
			} else {
				v.remote[i] = switchedOff(old, config.Off(old.Name))
			}
		}
	})
}

func switchedOff(s graph.Status, why string) graph.Status {
	s.State, s.Detail = graph.Off, why
	s.BlockedOn, s.Reason = "", ""
	return s
}

// merge adds to a reported status what only PID 1 knows: how to list the service, and its past in earlier processes.
func merge(old, s graph.Status, earlierStarts int) graph.Status {
	s.Description, s.Group = old.Description, old.Group
	s.Needs = append([]string{Name}, s.Needs...)
	if s.FirstStarted == 0 {
		s.Restarts = old.Restarts
	} else {
		s.Restarts += earlierStarts
	}
	s.LastError = cmp.Or(s.LastError, old.LastError)
	s.FirstStarted = cmp.Or(old.FirstStarted, s.FirstStarted)
	s.FirstReady = cmp.Or(old.FirstReady, s.FirstReady)
	return s
}

// detach notes that a process has ended, unless a later one has reported already.
func (v *View) detach(l *link) {
	v.change(func() {
		if v.link != l {
			return
		}
		v.link, v.addons = nil, nil
		for i, s := range v.remote {
			if s.FirstStarted != 0 && s.State != graph.Off {
				v.earlier[s.Name] = s.Restarts + 1
			}
			v.remote[i] = withoutProcess(s)
		}
	})
}
