// Package gate is the kubernetes process's part in a shutdown, in which PID 1 stops the pods. It keeps the
// kubelet from starting them again, and tells PID 1 in what order they are to stop.
package gate

import (
	"context"
	"sync/atomic"

	criapi "k8s.io/cri-api/pkg/apis"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// A Gate lies between the kubelet and containerd. The zero value is open.
//
// Once it is shut, the calls that start or stop something wait until their context ends, and all others
// pass. So probes go on, and the Node stays Ready. A kubelet that was cut off altogether would have the pods
// that are still running taken out of their Services.
type Gate struct{ shut atomic.Bool }

// Shut shuts the gate for good.
func (g *Gate) Shut() { g.shut.Store(true) }

// Around returns the runtime behind the gate.
func (g *Gate) Around(runtime criapi.RuntimeService) criapi.RuntimeService { return gated{runtime, g} }

// pass waits, and does not fail at once, because the kubelet would write a failure into the pod's status.
func (g *Gate) pass(ctx context.Context) error {
	if !g.shut.Load() {
		return nil
	}
	<-ctx.Done()
	return ctx.Err()
}

type gated struct {
	criapi.RuntimeService
	gate *Gate
}

func (g gated) RunPodSandbox(ctx context.Context, config *cri.PodSandboxConfig, handler string) (string, error) {
	if err := g.gate.pass(ctx); err != nil {
		return "", err
	}
	return g.RuntimeService.RunPodSandbox(ctx, config, handler)
}

func (g gated) StopPodSandbox(ctx context.Context, id string) error {
	if err := g.gate.pass(ctx); err != nil {
		return err
	}
	return g.RuntimeService.StopPodSandbox(ctx, id)
}

func (g gated) RestorePod(ctx context.Context, request *cri.RestorePodRequest) (*cri.RestorePodResponse, error) {
	if err := g.gate.pass(ctx); err != nil {
		return nil, err
	}
	return g.RuntimeService.RestorePod(ctx, request)
}

func (g gated) CreateContainer(
	ctx context.Context, sandboxID string, config *cri.ContainerConfig, sandbox *cri.PodSandboxConfig,
) (string, error) {
	if err := g.gate.pass(ctx); err != nil {
		return "", err
	}
	return g.RuntimeService.CreateContainer(ctx, sandboxID, config, sandbox)
}

func (g gated) StartContainer(ctx context.Context, id string) error {
	if err := g.gate.pass(ctx); err != nil {
		return err
	}
	return g.RuntimeService.StartContainer(ctx, id)
}

func (g gated) StopContainer(ctx context.Context, id string, timeout int64) error {
	if err := g.gate.pass(ctx); err != nil {
		return err
	}
	return g.RuntimeService.StopContainer(ctx, id, timeout)
}
