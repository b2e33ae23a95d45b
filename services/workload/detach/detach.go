// Package detach takes down the volumes that are attached for pods when the node shuts down. The kubelet does not,
// since the pods have only been stopped.
package detach

import (
	"context"
	"errors"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/storage/attached"
)

// A volume whose server is gone delays a shutdown by these.
const (
	flushWithin   = 30 * time.Second
	unmountWithin = 15 * time.Second
)

// Armed says that volumes will be detached at shutdown. Whatever stops the pods watches it, and so acts first.
type Armed struct{}

// Service returns the service "volume-shutdown". The services that provide helpers run until it has finished.
func Service(out *graph.Value[Armed], helpers ...graph.Key) graph.Service {
	return graph.Service{
		Name:        "volume-shutdown",
		Description: "Flushes and unmounts pods' attached volumes at shutdown",
		Watches:     helpers,
		Provides:    graph.Keys(out),
		StopTimeout: flushWithin + 2*unmountWithin,
		Run: func(ctx context.Context) error {
			out.Provide(ctx, Armed{})
			<-ctx.Done()
			if errors.Is(context.Cause(ctx), graph.ErrShutdown) {
				ctx = context.WithoutCancel(ctx)
				Flush(ctx)
				onAll(ctx, unmountWithin, attached.Detach)
			}
			return nil
		},
	}
}

// Flush writes out what pods have written to those volumes. Call it from a service, which logs the failures.
func Flush(ctx context.Context) { onAll(ctx, flushWithin, attached.Flush) }

func onAll(ctx context.Context, limit time.Duration, do func(context.Context, []attached.Volume) error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	volumes, err := attached.Volumes()
	if err == nil {
		err = do(ctx, volumes)
	}
	if err != nil {
		graph.Log(ctx).Warn(err.Error())
	}
}
