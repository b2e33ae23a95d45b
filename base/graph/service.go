package graph

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/retry"
)

// A Service is one supervised function.
type Service struct {
	Name string
	// Description says in one line what the service does, for an operator who has never heard of it.
	Description string
	// Group is the heading under which it is listed. See [InGroup].
	Group string
	// Reason is the code of its failures and troubles that carry none of their own. It may be empty.
	Reason reason.Code

	// Needs must all be provided before Run starts, and hold still while it runs.
	Needs []Key
	// Watches may come, change and go while Run runs.
	Watches []Key
	// Provides are the values that Run provides once they work. The service is
	// ready when it has provided them all; one with none calls [Ready].
	Provides []Key

	// Run works until its context ends. An error or a panic starts it again
	// after a backoff. If it returns nil early, its work is done and what it
	// provided stays. A goroutine that it starts should defer [Contain].
	Run func(ctx context.Context) error

	// StopTimeout bounds the wait for Run to return. Zero means 10 seconds.
	StopTimeout time.Duration
	// Last keeps the service, and those it needs, running during shutdown
	// until all others have stopped.
	Last bool
}

// InGroup lists services under one heading.
func InGroup(group string, services ...Service) []Service {
	for i := range services {
		services[i].Group = group
	}
	return services
}

const defaultStopTimeout = 10 * time.Second

// ErrShutdown is the [context.Cause] of a run's context when the whole graph
// is stopping, rather than this service alone.
var ErrShutdown = errors.New("shutting down")

// Ready reports that a service which provides no values works.
func Ready(ctx context.Context) {
	update(ctx, func(r *run) { r.ready, r.trouble = true, nil })
}

// Trouble says why the service does not work at the moment. Before it is
// ready this explains the wait; afterwards it shows as degraded. [Ready] or a
// provided value clears it, and so does nil. The status shows the error's text and its [reason.Code].
func Trouble(ctx context.Context, why error) {
	update(ctx, func(r *run) { r.trouble = why })
}

// Describe sets a remark on a working service, such as "standing by".
func Describe(ctx context.Context, detail string) {
	update(ctx, func(r *run) { r.detail = detail })
}

// RunsAs records the process that does the service's work, if not this one.
func RunsAs(ctx context.Context, pid int) {
	update(ctx, func(r *run) { r.pid = pid })
}

// Log returns the running service's logger.
func Log(ctx context.Context) *slog.Logger {
	return current(ctx).node.log
}

// Persist calls try until it works, and shows each failure as the service's trouble.
// It is for waiting on another machine, which is no failure of this one's.
func Persist[T any](ctx context.Context, try func() (T, error)) (T, error) {
	backoff := retry.Backoff{First: 100 * time.Millisecond, Max: 4 * time.Second}
	for {
		result, err := try()
		if err == nil {
			Trouble(ctx, nil)
			return result, nil
		}
		Trouble(ctx, err)
		if !backoff.Wait(ctx) {
			return result, ctx.Err()
		}
	}
}

type runKey struct{}

func current(ctx context.Context) *run {
	r, ok := ctx.Value(runKey{}).(*run)
	if !ok {
		panic("graph: the context does not belong to a service")
	}
	return r
}

// update applies change for the calling run, unless that run is on its way out.
func update(ctx context.Context, change func(*run)) {
	r := current(ctx)
	r.graph.change(func() {
		if r.node.run == r && !r.doomed {
			change(r)
		}
	})
}
