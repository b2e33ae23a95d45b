package shutdown

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelson-os/keelson/base/graph"
)

// leastGrace lies between SIGTERM and SIGKILL even when a pod's time is up, as with the kubelet.
const leastGrace = 2 * time.Second

// listRunning returns the running containers, and the address of each sandbox by its ID.
func listRunning(ctx context.Context, client cri.RuntimeServiceClient) ([]*cri.Container, map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	running := &cri.ContainerFilter{State: &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING}}
	reply, err := client.ListContainers(ctx, &cri.ListContainersRequest{Filter: running})
	if err != nil {
		return nil, nil, fmt.Errorf("list the containers: %w", err)
	}
	addresses := map[string]string{}
	for _, c := range reply.GetContainers() {
		id := c.GetPodSandboxId()
		if _, known := addresses[id]; known {
			continue
		}
		status, err := client.PodSandboxStatus(ctx, &cri.PodSandboxStatusRequest{PodSandboxId: id})
		if err == nil { // only a hook needs the address, and the pod is stopped without it
			addresses[id] = status.GetStatus().GetNetwork().GetIp()
		}
	}
	return reply.GetContainers(), addresses, nil
}

// stopInOrder stops one group after another. A group that overstays its head start is not cut short for
// that: it goes on stopping beside the next. No grace period lasts beyond end.
//
// It calls flush between groups, since a later one may serve the volumes of an earlier one.
func stopInOrder(
	ctx context.Context, client cri.RuntimeServiceClient, groups []group, end time.Time, flush func(context.Context),
) {
	ctx, cancel := context.WithDeadline(ctx, end.Add(answerTimeout))
	defer cancel()
	var all sync.WaitGroup
	for i, g := range groups {
		stopped := make(chan struct{})
		all.Go(func() {
			defer close(stopped)
			g.stop(ctx, client, end)
			if i < len(groups)-1 {
				flush(ctx)
			}
		})
		select {
		case <-stopped:
		case <-time.After(headStart(groups[i:], time.Until(end))):
		}
	}
	all.Wait()
}

func (g group) stop(ctx context.Context, client cri.RuntimeServiceClient, end time.Time) {
	var all sync.WaitGroup
	for _, p := range g {
		all.Go(func() { p.stop(ctx, client, min(p.grace, time.Until(end))) })
	}
	all.Wait()
}

// stop does as the kubelet does for a deleted pod. Every preStop hook runs at once, and a sidecar then
// waits for its turn, until the grace period is over.
func (p pod) stop(ctx context.Context, client cri.RuntimeServiceClient, grace time.Duration) {
	deadline := time.Now().Add(grace)
	var all sync.WaitGroup
	var earlier []chan struct{}
	for _, turn := range p.turns {
		awaited := earlier
		for _, c := range turn {
			stopped := make(chan struct{})
			earlier = append(earlier, stopped)
			all.Go(func() {
				defer close(stopped)
				p.stopInTurn(ctx, client, c, awaited, deadline)
			})
		}
	}
	all.Wait()
}

// stopInTurn runs a container's preStop hook, waits for the earlier containers, and stops it.
func (p pod) stopInTurn(
	ctx context.Context, client cri.RuntimeServiceClient, c *cri.Container, earlier []chan struct{}, deadline time.Time,
) {
	inGrace, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	name := c.GetLabels()[podNamespaceLabel] + "/" + c.GetLabels()[podNameLabel]
	log := graph.Log(ctx).With("pod", name, "container", c.GetMetadata().GetName())
	if err := preStop(inGrace, client, c, p.address); err != nil {
		log.Warn("its preStop hook failed", "error", err)
	}
	awaitAll(inGrace, earlier)
	if errors.Is(ctx.Err(), context.Canceled) { // the shutdown has been hurried, and begins again
		return
	}
	left := max(time.Until(deadline), leastGrace)
	log.Info("stopping", "grace", left.Round(time.Second))
	if err := stopContainer(ctx, client, c.GetId(), left); err != nil {
		log.Warn("it did not stop", "error", err)
	}
}

func awaitAll(ctx context.Context, events []chan struct{}) {
	for _, event := range events {
		select {
		case <-event:
		case <-ctx.Done():
		}
	}
}

func stopContainer(ctx context.Context, client cri.RuntimeServiceClient, id string, grace time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, grace+answerTimeout)
	defer cancel()
	seconds := int64(math.Ceil(grace.Seconds()))
	_, err := client.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: id, Timeout: seconds})
	return err
}
