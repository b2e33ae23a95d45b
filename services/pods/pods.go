// Package pods stops every pod gracefully when the node shuts down, or the cluster
// no longer accepts it.
//
// The kubelet can do that only through logind. So the kubernetes process needs
// this service, and therefore stops first and restarts nothing; then this
// service stops the containers through CRI, before containerd goes.
package pods

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"sync"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/membership"
	"github.com/keelson-os/keelson/services/runtime"
)

const (
	// MaxGrace caps a pod's grace period.
	MaxGrace = 5 * time.Minute
	// patience is how long containerd gets to answer, beyond any grace period.
	patience = 20 * time.Second
)

// Guarded says that pods will be stopped at shutdown.
type Guarded struct{}

// Service is the service "pods".
func Service(book *graph.Value[*membership.Book], duties graph.Key, containerd *graph.Value[runtime.Socket], out *graph.Value[Guarded]) graph.Service {
	return graph.Service{Name: "pods", Needs: graph.Keys(book, duties), Watches: graph.Keys(containerd), Provides: graph.Keys(out), StopTimeout: MaxGrace + 2*patience, Run: func(ctx context.Context) error {
		out.Provide(ctx, Guarded{})
		<-ctx.Done()
		socket, up := containerd.Peek(ctx)
		if !up || !errors.Is(context.Cause(ctx), graph.ErrShutdown) && book.Get(ctx).View().Refusal() == "" {
			return nil
		}
		conn, err := socket.CRI()
		if err != nil {
			return err
		}
		defer conn.Close()
		return stopAll(context.WithoutCancel(ctx), cri.NewRuntimeServiceClient(conn))
	}}
}

func stopAll(ctx context.Context, client cri.RuntimeServiceClient) error {
	listing, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	running := &cri.ContainerFilter{State: &cri.ContainerStateValue{State: cri.ContainerState_CONTAINER_RUNNING}}
	containers, err := client.ListContainers(listing, &cri.ListContainersRequest{Filter: running})
	if err != nil {
		return fmt.Errorf("list the containers: %w", err)
	}
	sandboxes, err := client.ListPodSandbox(listing, &cri.ListPodSandboxRequest{})
	if err != nil {
		return fmt.Errorf("list the pods: %w", err)
	}
	addresses := map[string]string{}
	for _, sandbox := range sandboxes.GetItems() {
		// A pod in the host's network has no address of its own, and is reached on loopback.
		if status, err := client.PodSandboxStatus(listing, &cri.PodSandboxStatusRequest{PodSandboxId: sandbox.GetId()}); err == nil {
			addresses[sandbox.GetId()] = status.GetStatus().GetNetwork().GetIp()
		}
	}
	var all sync.WaitGroup
	for _, c := range containers.GetContainers() {
		all.Go(func() { stop(ctx, client, c, addresses[c.GetPodSandboxId()]) })
	}
	all.Wait()
	return nil
}

func stop(ctx context.Context, client cri.RuntimeServiceClient, c *cri.Container, address string) {
	log := graph.Log(ctx).With("pod", c.GetLabels()["io.kubernetes.pod.namespace"]+"/"+c.GetLabels()["io.kubernetes.pod.name"], "container", c.GetMetadata().GetName())
	grace := gracePeriod(c.GetAnnotations())
	log.Info("stopping", "grace", grace)
	deadline := time.Now().Add(grace)
	hook, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if err := preStop(hook, client, c, address); err != nil {
		log.Warn("its preStop hook failed", "error", err)
	}
	left := max(time.Until(deadline), 2*time.Second) // as the kubelet does
	ctx, cancel = context.WithTimeout(ctx, left+patience)
	defer cancel()
	if _, err := client.StopContainer(ctx, &cri.StopContainerRequest{ContainerId: c.GetId(), Timeout: int64(math.Ceil(left.Seconds()))}); err != nil {
		log.Warn("it did not stop", "error", err)
	}
}

// gracePeriod reads what the kubelet noted on the container.
func gracePeriod(annotations map[string]string) time.Duration {
	seconds, err := strconv.Atoi(annotations["io.kubernetes.pod.terminationGracePeriod"])
	if err != nil {
		seconds = 30
	}
	return time.Duration(min(seconds, int(MaxGrace.Seconds()))) * time.Second
}
