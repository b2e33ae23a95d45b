package wait

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
)

const (
	// maxRestarts is how often a service may fail during a wait, before the wait gives up.
	maxRestarts = 5
	// servicesInterval is how often the list of services is fetched, which is far larger than the status.
	servicesInterval = 3 * time.Second
)

// A Watch says which node to wait for, and for what.
type Watch struct {
	Node    state.Node
	Timeout time.Duration
	// OldBoot is the ID of a boot that does not count, because it is ending.
	OldBoot string
	// Machine and Console are nil unless the node is a local machine that is being started.
	Machine *localcluster.Machine
	Console *localcluster.Console
	// Enough, if set, is waited for in place of readiness.
	Enough func(context.Context) bool
	// Provided, if set, must hold in addition to readiness.
	Provided func(*nodev1.StatusResponse) bool
}

// Ready waits until a node is ready. It gives up early when waiting cannot help: the user is revoked, the node has
// been removed or has the wrong version, a service keeps failing, or a local machine cannot boot.
func Ready(ctx context.Context, cluster conn.Cluster, w Watch) error {
	ctx, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	p := &poller{Watch: w, cluster: cluster, restarts: restartCounts{}}
	outcome := make(chan error, 2)
	var watchers sync.WaitGroup
	watchers.Go(func() { outcome <- p.run(ctx) })
	if w.Machine != nil {
		watchers.Go(func() { outcome <- followConsole(ctx, cluster.UI, w) })
	}
	err := <-outcome
	cancel()
	watchers.Wait()

	if errors.Is(err, context.DeadlineExceeded) {
		cause := cmp.Or(p.cause, "the node API does not answer")
		err = reason.WaitTimedOut.New("not ready after " + ui.Duration(w.Timeout) + ": " + cause)
	}
	if err != nil && w.Machine != nil {
		return withConsoleTail(err, w.Machine)
	}
	if err == nil && w.Enough == nil {
		cluster.UI.Progress(w.Node.Name + ": ready")
	}
	return err
}

// A poller asks one node how it is. It keeps its connection, since a handshake costs a booting machine much time.
type poller struct {
	Watch
	cluster conn.Cluster

	session    *conn.Session
	restarts   restartCounts
	lastListed time.Time
	// cause is the last known reason why the node is not ready.
	cause string
}

func (p *poller) run(ctx context.Context) error {
	defer p.disconnect()
	return Until(ctx, func() (bool, error) { return p.check(ctx) })
}

func (p *poller) disconnect() {
	p.session.Close()
	p.session = nil
}

func (p *poller) check(ctx context.Context) (done bool, err error) {
	status, services, err := p.fetch(ctx)
	switch {
	case ctx.Err() != nil:
		return false, ctx.Err()
	case conn.IsRevoked(err):
		return false, err
	case err != nil:
		p.disconnect()
		p.cause = conn.Plain(err).Error()
	case status.GetBootId() == p.OldBoot:
		p.cause = "it has not finished shutting down"
	case p.Enough != nil && p.Enough(ctx):
		return true, nil
	case p.Enough == nil && status.GetReady() && (p.Provided == nil || p.Provided(status)):
		// The first contact may have come before the node had a CA to pin. A new connection pins it.
		_, err := p.cluster.Status(ctx, p.Node)
		return true, err
	default:
		p.cause = strings.Join(status.GetProblems(), "; ")
		if code := finalRefusal(status); code != "" {
			return false, code.New(p.cause)
		}
	}
	return false, p.restarts.check(services)
}

// finalRefusal returns the code with which the cluster has removed a node or refuses its version, or "". A node of the
// first release sends no codes, so the wait for it runs to its timeout, and then shows the same cause.
func finalRefusal(status *nodev1.StatusResponse) reason.Code {
	for _, problem := range status.GetProblemDetails() {
		if code := reason.Code(problem.GetReason()); code == reason.NodeRemoved || code == reason.VersionSkew {
			return code
		}
	}
	return ""
}

// fetch returns the node's status and, if they are due, its services.
func (p *poller) fetch(ctx context.Context) (*nodev1.StatusResponse, []*nodev1.Service, error) {
	ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	if p.session == nil {
		s, err := p.cluster.Connect(ctx, p.Node)
		if err != nil {
			return nil, nil, err
		}
		p.session = s
	}
	status, err := p.session.Status(ctx, &nodev1.StatusRequest{})
	if err != nil || time.Since(p.lastListed) <= servicesInterval {
		return status, nil, err
	}
	p.lastListed = time.Now()
	list, err := p.session.ListServices(ctx, &nodev1.ListServicesRequest{})
	return status, list.GetServices(), err
}

// restartCounts has how often each service had restarted when a wait first saw it.
type restartCounts map[string]int32

// check notes the services that are new, and returns an error for one that has kept failing since it was noted.
func (first restartCounts) check(services []*nodev1.Service) error {
	for _, s := range services {
		before, seen := first[s.GetName()]
		if !seen {
			first[s.GetName()] = s.GetRestarts()
			continue
		}
		if s.GetState() == "failed" && s.GetRestarts()-before >= maxRestarts {
			code := cmp.Or(reason.Code(s.GetReason()), reason.ServiceFailed)
			return code.New("a service keeps failing: " + s.GetCause())
		}
	}
	return nil
}
