package volumecapture

import (
	"context"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/services/cluster/capturelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// Name is that of the service, and the child's argv[0].
const Name = "volume-capture"

// A Capturer is what the service shares with the peer API, which calls [Capturer.Serve].
type Capturer struct {
	reaper  *process.Reaper
	logs    *logs.Store
	program string

	places places
	// pods and bundles are those of a [podFinder].
	pods, bundles string
	// cgroups is where they are mounted. It is "" in namespaces.
	cgroups string
	ledger  *ledger
	// stuckAfter is how long the child may send nothing. It is multiplied by the slowdown.
	stuckAfter time.Duration

	running atomic.Bool
	// jobs is read while no capture runs.
	jobs chan *job
}

// A job is a capture that is ready to run.
type job struct {
	// ctx ends when the controller has gone.
	ctx     context.Context
	request capturelink.Request
	// socket is the child's end of the one that carries the frames.
	socket *os.File
	// lastFrame is when the child last sent one.
	lastFrame atomic.Pointer[time.Time]
	// err is set before done is closed.
	err  error
	done chan struct{}
}

// New returns the capturer of a node.
func New(reaper *process.Reaper, store *logs.Store, inNamespaces bool) *Capturer {
	c := &Capturer{
		reaper:     reaper,
		logs:       store,
		program:    layout.Init,
		places:     places{Volumes: layout.Volumes, FurtherDisks: layout.FurtherDisks, Indexes: layout.CaptureIndexes},
		pods:       filepath.Join(layout.KubeletRoot, "pods"),
		bundles:    filepath.Join(layout.ContainerdState, "io.containerd.runtime.v2.task", "k8s.io"),
		ledger:     &ledger{path: layout.PausedPods},
		stuckAfter: 15 * time.Minute,
		jobs:       make(chan *job),
	}
	if !inNamespaces {
		c.cgroups = layout.Cgroups
	}
	return c
}

// Service returns the service "volume-capture". after are the values that say that the data partition can be used.
func (c *Capturer) Service(
	id *graph.Value[*identity.Identity], members *graph.Value[*membership.Cache],
	kubernetes *graph.Value[nodeconfig.Kubernetes], after ...graph.Key,
) graph.Service {
	return graph.Service{
		Name:        Name,
		Description: "Copies this node's volumes for a backup, and pauses their pods",
		Reason:      reason.CaptureFailed,
		Needs:       append(graph.Keys(id, members), after...),
		Watches:     graph.Keys(kubernetes),
		Run: func(ctx context.Context) error {
			own, cache := id.Get(ctx), members.Get(ctx)
			return c.run(ctx, func() settings {
				configured, _ := kubernetes.Peek(ctx) // Without it the kubelet's defaults count.
				return settings{
					recoveryKey: cache.View().Owner(own.Owner).RecoveryEncryption,
					kubelet:     configured.Kubelet,
					slowdown:    own.Cluster.Slowdown,
				}
			})
		},
	}
}

// settings are those of the node when a capture begins.
type settings struct {
	recoveryKey []byte
	// kubelet is the operator's part of the kubelet's configuration.
	kubelet  config.Object
	slowdown int
}

// run does one job after another. It fails only if pods stay paused, and so comes back to resume them.
func (c *Capturer) run(ctx context.Context, current func() settings) error {
	if err := c.ledger.sweep(); err != nil {
		return err
	}
	c.running.Store(true)
	defer c.running.Store(false)
	graph.Ready(ctx)
	for {
		if err := c.places.removeUnused(); err != nil {
			graph.Log(ctx).Warn("remove the indexes of volumes that are gone: " + err.Error())
		}
		select {
		case <-ctx.Done():
			return nil
		case j := <-c.jobs:
			s := &session{Capturer: c, job: j, settings: current()}
			s.run(ctx)
		}
		if err := c.ledger.release(); err != nil {
			return err
		}
	}
}
