package graph

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/base/retry"
)

// A failed service waits between half and all of a delay that doubles from
// minBackoff to maxBackoff. A run that lasted steadyAfter resets the delay.
const (
	minBackoff  = 250 * time.Millisecond
	maxBackoff  = 30 * time.Second
	steadyAfter = time.Minute
)

// ErrUnknown is returned for a name that is not in the graph.
var ErrUnknown = errors.New("no such service")

// A Graph runs services.
type Graph struct {
	nodes []*node // providers before dependents

	mu       sync.Mutex
	base     context.Context // parent of every run's context; nil before Run
	stopping bool
	changes  notify.Notifier
}

// node is a service and its place in the graph.
type node struct {
	Service
	lastReason               reason.Code // of the last failure
	needs, watches, provides []*edge
	needers, watchers        []*node
	log                      *slog.Logger

	run     *run        // nil while the service is not running
	lastRun *run        // stays when it has ended
	backoff *time.Timer // nil unless it is waiting out a failure
	delays  retry.Backoff
	status  Status
}

// run is one call of a service's function.
type run struct {
	graph    *Graph
	node     *node
	started  time.Time
	versions map[*edge]int // of the needs, at the start
	cancel   context.CancelCauseFunc

	ready   bool
	trouble error
	detail  string
	pid     int

	doomed   bool        // its values are withdrawn and it is to stop
	deadline *time.Timer // set once it has been told to stop
	panicked error       // of one of its other goroutines
}

// New checks the services and joins them. logger returns a service's log.
func New(logger func(service string) *slog.Logger, services ...Service) (*Graph, error) {
	nodes, err := wire(services)
	if err != nil {
		return nil, err
	}
	for _, n := range nodes {
		n.log = logger(n.Name)
		n.delays = retry.Backoff{First: minBackoff, Max: maxBackoff, Jitter: true}
		n.status = Status{
			Name:        n.Name,
			Description: n.Description,
			Group:       n.Group,
			Needs:       providers(n.needs),
			Watches:     providers(n.watches),
			State:       Waiting,
			Reason:      reason.ServiceWaiting,
			Since:       time.Now(),
		}
	}
	return &Graph{nodes: nodes}, nil
}

// Run starts the services. When ctx ends it stops them in reverse order, and
// returns once each has stopped or been left behind.
func (g *Graph) Run(ctx context.Context) {
	g.change(func() { g.base = context.WithoutCancel(ctx) })
	<-ctx.Done()
	g.change(func() {
		g.stopping = true
		for _, n := range g.nodes {
			n.endBackoff()
		}
	})
	g.mu.Lock()
	defer g.mu.Unlock()
	for slices.ContainsFunc(g.nodes, alive) {
		changed := g.changes.Changed()
		g.mu.Unlock()
		<-changed
		g.mu.Lock()
	}
}

// Restart stops a service and those that need it, and starts them again.
func (g *Graph) Restart(name string) error {
	i := slices.IndexFunc(g.nodes, func(n *node) bool { return n.Name == name })
	if i < 0 {
		return fmt.Errorf("%w: %q", ErrUnknown, name)
	}
	g.change(func() {
		n := g.nodes[i]
		n.endBackoff()
		if n.run != nil {
			n.doom()
		}
	})
	return nil
}

// change applies f under the lock and acts on the result.
func (g *Graph) change(f func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	f()
	if g.base != nil {
		g.reconcile()
	}
	g.changes.Notify()
}

// reconcile is the whole scheduler. It looks only at the present state, so
// the order in which events arrived does not matter.
func (g *Graph) reconcile() {
	onlyLastLeft := !slices.ContainsFunc(g.nodes, func(n *node) bool { return alive(n) && !n.Last })
	for _, n := range g.nodes {
		if n.run == nil {
			continue
		}
		dueAtShutdown := g.stopping && (onlyLastLeft || !n.Last) && !g.inUse(n)
		if dueAtShutdown || n.run.stale() {
			n.doom()
		}
	}
	for _, n := range g.nodes {
		switch {
		case n.run == nil && g.mayStart(n):
			g.start(n)
		case n.run != nil && n.run.doomed && n.run.deadline == nil && !g.inUse(n):
			g.stop(n.run)
		}
	}
	for _, n := range g.nodes {
		n.refresh(g.stopping)
	}
}

func (g *Graph) mayStart(n *node) bool {
	return !g.stopping && n.backoff == nil && !slices.ContainsFunc(n.needs, absent) && !g.inUse(n)
}

// inUse reports whether a service that must stop before n is still alive.
func (g *Graph) inUse(n *node) bool {
	if slices.ContainsFunc(n.needers, alive) {
		return true
	}
	return g.stopping && slices.ContainsFunc(n.watchers, func(w *node) bool { return alive(w) && (n.Last || !w.Last) })
}

func alive(n *node) bool { return n.run != nil }

// stale reports whether a need has gone or changed since the run started.
func (r *run) stale() bool {
	return slices.ContainsFunc(r.node.needs, func(v *edge) bool { return !v.present || v.version != r.versions[v] })
}

// doom withdraws the node's values, so that what needs them stops. Its own run is stopped after that.
func (n *node) doom() {
	n.run.doomed = true
	for _, v := range n.provides {
		v.present, v.declined = false, ""
	}
}

func (g *Graph) start(n *node) {
	r := &run{graph: g, node: n, started: time.Now(), versions: map[*edge]int{}}
	for _, v := range n.needs {
		r.versions[v] = v.version
	}
	ctx, cancel := context.WithCancelCause(context.WithValue(g.base, runKey{}, r))
	r.cancel, n.run, n.lastRun = cancel, r, r
	if n.status.FirstStarted == 0 {
		n.status.FirstStarted = Uptime()
	} else {
		n.status.Restarts++
	}
	go func() {
		err := Catch(ctx, func() error { return n.Run(ctx) })
		if err == nil {
			<-ctx.Done()
		}
		g.change(func() { g.finish(r, err) })
	}()
}

func (g *Graph) stop(r *run) {
	if g.stopping {
		r.cancel(ErrShutdown)
	} else {
		r.cancel(nil)
	}
	timeout := cmp.Or(r.node.StopTimeout, defaultStopTimeout)
	r.deadline = time.AfterFunc(timeout, func() {
		g.change(func() { g.finish(r, fmt.Errorf("did not stop within %s and was left behind", timeout)) })
	})
}

// finish ends a run. It is called twice for one that was left behind.
func (g *Graph) finish(r *run, err error) {
	n := r.node
	if n.run != r {
		return
	}
	r.cancel(nil)
	asked := r.deadline != nil
	if asked {
		r.deadline.Stop()
	}
	n.doom()
	n.run = nil
	if r.panicked != nil {
		err, asked = r.panicked, false
	}
	if err == nil || asked && errors.Is(err, context.Canceled) {
		return
	}
	n.status.LastError, n.lastReason = err.Error(), reason.Of(err)
	n.log.Error(err.Error())
	if !asked && !g.stopping {
		g.backOff(n, time.Since(r.started))
	}
}

func (g *Graph) backOff(n *node, ranFor time.Duration) {
	if ranFor >= steadyAfter {
		n.delays.Reset()
	}
	var timer *time.Timer
	timer = time.AfterFunc(n.delays.Next(), func() {
		g.change(func() {
			if n.backoff == timer {
				n.backoff = nil
			}
		})
	})
	n.backoff = timer
}

func (n *node) endBackoff() {
	if n.backoff != nil {
		n.backoff.Stop()
		n.backoff = nil
	}
}
