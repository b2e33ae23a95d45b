// Package shutdown stops every pod gracefully when the node shuts down, or the cluster
// no longer accepts it. The kubelet can do that only through logind.
//
// Two services do it, one on each side of the kubernetes process. "pod-shutdown"
// watches that process, so at a shutdown it acts first: it has the kubelet held,
// and stops the pods while cluster DNS, the proxy and the apiserver still serve.
// The process needs "pods", which therefore acts once it has gone, and stops what
// is left. That is every pod if the process was hung or away.
package shutdown

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/workload/containerd"
)

const (
	// MaxGrace caps a pod's grace period, and those of all pods together.
	MaxGrace = 5 * time.Minute
	// answerTimeout is how long containerd and the kubelet get to answer, beyond any grace period.
	answerTimeout = 20 * time.Second
	// stopTimeout covers holding the kubelet, listing the pods, and stopping them.
	stopTimeout = MaxGrace + 3*answerTimeout
)

// Guarded says that pods will be stopped at shutdown.
type Guarded struct{}

// A Hold keeps the kubelet from starting or stopping any container, for the rest of its life.
// It returns nil once that is so.
type Hold func(context.Context) error

// A Shutdown is what the two services share with each other, and with the kubernetes process.
type Shutdown struct {
	// Kubelet is provided while the kubernetes process runs.
	Kubelet *graph.Value[Hold]
	// Flush writes out what pods have written to their volumes. It must not wait for good.
	Flush func(context.Context)

	mu    sync.Mutex
	order kubelink.StopOrder
	// end is when all grace periods are over. It is zero until a shutdown begins to stop pods.
	end time.Time
	// limit is that of [Shutdown.Limit].
	limit time.Duration
	// hurried ends once Hurry has been called.
	hurried context.Context
	hurry   context.CancelFunc
}

// NewShutdown returns one that knows of no pods yet.
func NewShutdown() *Shutdown {
	s := &Shutdown{Kubelet: graph.NewValue[Hold]("the hold on the kubelet"), Flush: func(context.Context) {}}
	s.hurried, s.hurry = context.WithCancel(context.Background())
	return s
}

// SetOrder records what CRI does not know of the pods. It is kept here so that a shutdown needs neither
// an apiserver nor the kubernetes process to find the order.
func (s *Shutdown) SetOrder(order kubelink.StopOrder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.order = order
}

// First returns the service "pod-shutdown", which stops the pods while the kubernetes process still runs.
func (s *Shutdown) First(containerd *graph.Value[containerd.Socket]) graph.Service {
	return graph.Service{
		Name:        "pod-shutdown",
		Description: "Stops pods gracefully, in order, when the node shuts down",
		Reason:      reason.PodsNotStopped,
		Watches:     graph.Keys(s.Kubelet, containerd),
		StopTimeout: stopTimeout,
		Run: func(ctx context.Context) error {
			graph.Ready(ctx)
			<-ctx.Done()
			socket, up := containerd.Peek(ctx)
			hold, running := s.Kubelet.Peek(ctx)
			if !up || !running || !errors.Is(context.Cause(ctx), graph.ErrShutdown) {
				return nil
			}
			ctx = context.WithoutCancel(ctx)
			asking, cancel := context.WithTimeout(ctx, s.holdTimeout())
			defer cancel()
			if err := hold(asking); err != nil {
				err = fmt.Errorf("hold the kubelet: %w; its process is ended first, and the pods after it", err)
				return reason.KubeletNotHeld.Wrap(err)
			}
			return s.stopAll(ctx, socket, true)
		},
	}
}

// Rest returns the service "pods", which stops the pods that are left once the kubernetes process has gone.
func (s *Shutdown) Rest(
	members *graph.Value[*membership.Cache], roles graph.Key, containerd *graph.Value[containerd.Socket],
	out *graph.Value[Guarded],
) graph.Service {
	return graph.Service{
		Name:        "pods",
		Description: "Stops the pods that are left once Kubernetes has stopped",
		Reason:      reason.PodsNotStopped,
		Needs:       graph.Keys(members, roles),
		Watches:     graph.Keys(containerd),
		Provides:    graph.Keys(out),
		StopTimeout: stopTimeout,
		Run: func(ctx context.Context) error {
			out.Provide(ctx, Guarded{})
			<-ctx.Done()
			socket, up := containerd.Peek(ctx)
			shuttingDown := errors.Is(context.Cause(ctx), graph.ErrShutdown)
			if !up {
				return nil
			}
			// Pods outlive a mere restart of this service, unless the cluster does not accept the node any more.
			if !shuttingDown && members.Get(ctx).View().Refusal() == "" {
				return nil
			}
			return s.stopAll(context.WithoutCancel(ctx), socket, shuttingDown)
		},
	}
}

// stopAll begins again if it is hurried on its way, since the containers have been given longer than they now have.
func (s *Shutdown) stopAll(ctx context.Context, socket containerd.Socket, shuttingDown bool) error {
	if s.hurried.Err() == nil {
		unhurried, cancel := context.WithCancel(ctx)
		defer cancel()
		stop := context.AfterFunc(s.hurried, cancel)
		if err := s.stopRunning(unhurried, socket, shuttingDown); stop() {
			return err
		}
	}
	return s.stopRunning(ctx, socket, true)
}

func (s *Shutdown) stopRunning(ctx context.Context, socket containerd.Socket, shuttingDown bool) error {
	conn, err := socket.CRI()
	if err != nil {
		return err
	}
	defer conn.Close()
	client := cri.NewRuntimeServiceClient(conn)
	containers, addresses, err := listRunning(ctx, client)
	if err != nil {
		return err
	}
	order, end := s.begin(shuttingDown)
	stopInOrder(ctx, client, arrange(containers, addresses, order), end, s.Flush)
	return nil
}

// begin returns the order, and when the grace periods end. A shutdown has one end, however often it comes here.
func (s *Shutdown) begin(shuttingDown bool) (kubelink.StopOrder, time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !shuttingDown {
		return s.order, time.Now().Add(MaxGrace)
	}
	if s.end.IsZero() {
		s.end = time.Now().Add(MaxGrace)
		if s.limit > 0 {
			s.end = time.Now().Add(podsShare(s.limit))
		}
	}
	return s.order, s.end
}
