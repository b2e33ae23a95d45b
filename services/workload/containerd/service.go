// Package containerd runs containerd, embedded in a child of PID 1, and manages its images.
//
// Shims leave the process that started them, so containers run on while it restarts.
package containerd

import (
	"context"
	"errors"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// ProcessName is the name of the child.
const ProcessName = "runtime"

const grace = 10 * time.Second

// A Socket is the path at which containerd and its CRI answer.
type Socket string

// The conversation with the child is one message each way.
type (
	begin struct {
		CNI          podnet.Ready
		InNamespaces bool
	}
	ready struct{}
)

// Containerd is the service "containerd".
type Containerd struct {
	Reaper *process.Reaper
	Logs   *logs.Store
	// InNamespaces says that the node has no cgroups.
	InNamespaces bool

	Drivers *graph.Value[*modules.Index]
	Proxy   *graph.Value[nodeconfig.Proxy]
	Data    graph.Key
	// PodNetwork comes first because containerd ignores a CNI file that is moved into place later.
	PodNetwork *graph.Value[podnet.Ready]
	Socket     *graph.Value[Socket]
}

// Service provides Socket once containerd answers and has the pause image.
func (c Containerd) Service() graph.Service {
	return graph.Service{
		Name:        nodeconfig.ContainerdService,
		Description: "Runs containerd, which holds the node's images and containers",
		Reason:      reason.ContainerdFailed,
		Needs:       graph.Keys(c.Drivers, c.Proxy, c.Data, c.PodNetwork),
		Provides:    graph.Keys(c.Socket),
		StopTimeout: grace + 5*time.Second,
		Run:         c.run,
	}
}

func (c Containerd) run(ctx context.Context) error {
	if err := c.Drivers.Get(ctx).Load("overlay"); err != nil {
		return err
	}
	if err := c.finishDiscarding(ctx); err != nil {
		return err
	}
	child := process.Child[begin, ready]{
		Name:  ProcessName,
		Log:   "containerd",
		Path:  layout.Init,
		Env:   c.Proxy.Get(ctx).Environment(),
		Grace: grace,
		Talk:  c.talk,
	}
	if err := child.Supervise(ctx, c.Reaper, c.Logs); err != nil {
		damage := c.condemnIfDamaged(ctx)
		return errors.Join(err, damage)
	}
	return nil
}

func (c Containerd) talk(ctx context.Context, link *process.Link[begin, ready]) error {
	if err := link.Send(begin{c.PodNetwork.Get(ctx), c.InNamespaces}); err != nil {
		return err
	}
	for {
		if _, err := link.Receive(); err != nil {
			return err
		}
		// This comes before the kubelet can collect anything. Pods can run without it.
		if err := Socket(layout.ContainerdSocket).Store().afterStart(ctx); err != nil {
			graph.Log(ctx).Warn("update the list of imported images: " + err.Error())
		}
		c.Socket.Provide(ctx, layout.ContainerdSocket)
	}
}

// afterStart brings the record of imported images up to date, and drops what unfinished imports have left.
func (s Store) afterStart(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, finishTimeout)
	defer cancel()
	recordErr := s.syncRecord(ctx)
	stagedErr := s.dropStaged(ctx)
	return errors.Join(recordErr, stagedErr)
}
