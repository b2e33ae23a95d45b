package graph

import (
	"cmp"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/reason"
)

// State is where a service is in its life.
type State string

// The states of a service.
const (
	Waiting  State = "waiting"  // a need is missing
	Starting State = "starting" // it runs, and is not ready yet
	Running  State = "running"  // it works
	Degraded State = "degraded" // it was ready, and now has trouble or misses a watched value
	Failed   State = "failed"   // it will be started again after a backoff
	Stopping State = "stopping"
	Stopped  State = "stopped" // the graph is shutting down
	Off      State = "off"     // a need is declined
)

// Good reports whether the state is one that a healthy node's service has.
func (s State) Good() bool { return s == Running || s == Off }

// Status describes one service.
type Status struct {
	Name, Description, Group string
	Needs, Watches           []string // the providing services
	State                    State
	Since                    time.Time
	PID                      int // 0 while it does not run
	Restarts                 int
	LastError                string
	// Detail is the service's own word on its state.
	Detail string
	// Reason is the code for why it does not work. It is empty in a good state.
	Reason reason.Code
	// BlockedOn names the service whose value it is missing.
	BlockedOn string
	// FirstStarted and FirstReady are the timing of the boot, by [Uptime]. Each is 0 until it happens.
	FirstStarted, FirstReady time.Duration
}

// Uptime is the time since the kernel started. It is the same in every process,
// and no step of the clock moves it.
func Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // Linux always has this clock
	return time.Duration(now.Nano())
}

// Statuses returns all services, providers first, and a channel that is closed
// when any of them may have changed.
func (g *Graph) Statuses() ([]Status, <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	all := make([]Status, len(g.nodes))
	for i, n := range g.nodes {
		all[i] = n.status
	}
	return all, g.changes.Changed()
}

// Changed returns a channel that is closed when any status may have changed.
func (g *Graph) Changed() <-chan struct{} { return g.changes.Changed() }

// Explain follows a service's trouble to its root cause, as in "apiserver
// waits for consensus: no quorum". It returns "" for a service that works.
func Explain(all []Status, name string) string {
	s, ok := Find(all, name)
	if !ok || s.State.Good() {
		return ""
	}
	chain := s.Name
	// Statuses merged from two processes were not checked for cycles.
	for hops := 0; hops < len(all); hops++ {
		next, ok := Find(all, s.BlockedOn)
		if !ok {
			break
		}
		if hops > 0 {
			chain += ", which"
		}
		chain, s = chain+" waits for "+next.Name, next
	}
	switch {
	case s.State == Failed:
		return chain + ": " + s.LastError
	case s.State == Starting && s.LastError != "":
		return chain + ": " + cmp.Or(s.Detail, "starting") + " (before: " + s.LastError + ")"
	default:
		return chain + ": " + cmp.Or(s.Detail, string(s.State))
	}
}

// RootCauses returns the services that do not work, but for those that wait for another, which are symptoms.
func RootCauses(all []Status) []Status {
	return slices.DeleteFunc(slices.Clone(all), func(s Status) bool { return s.State.Good() || s.BlockedOn != "" })
}

// Find returns the named service's status.
func Find(all []Status, name string) (Status, bool) {
	i := slices.IndexFunc(all, func(s Status) bool { return s.Name == name })
	if i < 0 {
		return Status{}, false
	}
	return all[i], true
}

// refresh derives the node's status from its run.
func (n *node) refresh(stopping bool) {
	s, r := &n.status, n.run
	before := s.State
	s.PID, s.Detail, s.BlockedOn = 0, "", ""
	switch {
	case r == nil && stopping:
		s.State = Stopped
	case r == nil && n.unwanted() != "":
		s.State, s.Detail = Off, n.unwanted()
	case r == nil && n.backoff != nil:
		s.State = Failed
	case r == nil:
		s.State, s.BlockedOn = Waiting, missing(n.needs)
	case r.doomed:
		s.State, s.BlockedOn = Stopping, missing(n.needs)
	default:
		if r.trouble != nil {
			s.Detail = r.trouble.Error()
		} else {
			s.Detail, s.BlockedOn = r.detail, missing(n.watches)
		}
		s.State = r.state(s.BlockedOn != "")
	}
	if r != nil {
		s.PID = cmp.Or(r.pid, os.Getpid())
		if r.ready && s.FirstReady == 0 {
			s.FirstReady = Uptime()
		}
	}
	s.Reason = n.reason()
	if s.State != before {
		s.Since = time.Now()
	}
}

// reason picks the most exact code for the node's status: that of its trouble or its failure, then the service's
// own, and last one that fits any service.
func (n *node) reason() reason.Code {
	s := n.status
	switch {
	case s.State.Good():
		return ""
	case s.State == Stopping, s.State == Stopped:
		return reason.ServiceStopping
	case s.State == Failed:
		return cmp.Or(n.lastReason, n.Reason, reason.ServiceFailed)
	case s.State == Waiting, s.BlockedOn != "":
		return reason.ServiceWaiting
	case s.State == Degraded:
		return cmp.Or(reason.Of(n.run.trouble), n.Reason, reason.ServiceDegraded)
	case n.run.trouble != nil:
		return cmp.Or(reason.Of(n.run.trouble), n.Reason, reason.ServiceStarting)
	case s.LastError != "": // it starts again after a failure
		return cmp.Or(n.lastReason, n.Reason, reason.ServiceStarting)
	default:
		return reason.ServiceStarting
	}
}

func (r *run) state(blocked bool) State {
	switch {
	case !r.ready:
		return Starting
	case blocked || r.trouble != nil:
		return Degraded
	default:
		return Running
	}
}

// missing names the provider of the first value that is not there.
func missing(values []*edge) string {
	if i := slices.IndexFunc(values, missed); i >= 0 {
		return values[i].provider.Name
	}
	return ""
}

// providers names the services that provide the values, each once.
func providers(values []*edge) []string {
	names := []string{}
	for _, v := range values {
		if !slices.Contains(names, v.provider.Name) {
			names = append(names, v.provider.Name)
		}
	}
	return names
}
