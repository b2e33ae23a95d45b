// Package gate holds back the kubelet's calls to containerd. A new pod gets no container until its NetworkPolicies
// are in force. At a shutdown, in which PID 1 stops the pods, the gate keeps the kubelet from starting them again,
// and tells PID 1 in what order they are to stop.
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
type Gate struct {
	// Policies is nil where they are a CNI plugin's job.
	Policies Policies
	shut     atomic.Bool
}

// Policies are the NetworkPolicies of this node's pods.
type Policies interface {
	// AwaitNamespace returns once all that the apiserver has in a namespace now are in force.
	AwaitNamespace(ctx context.Context, namespace string) error
	// AwaitSandbox returns once they apply to the addresses of a sandbox.
	AwaitSandbox(ctx context.Context, id string) error
}

// guards reports whether policies apply to a pod.
func (g *Gate) guards(sandbox *cri.PodSandboxConfig) bool {
	network := sandbox.GetLinux().GetSecurityContext().GetNamespaceOptions().GetNetwork()
	return g.Policies != nil && network != cri.NamespaceMode_NODE
}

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
	// A pod that has had a sandbox before is not new, and gets another even while the apiserver is away.
	if pod := config.GetMetadata(); g.gate.guards(config) && pod.GetAttempt() == 0 {
		if err := g.gate.Policies.AwaitNamespace(ctx, pod.GetNamespace()); err != nil {
			return "", err
		}
	}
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
	if g.gate.guards(sandbox) {
		if err := g.gate.Policies.AwaitSandbox(ctx, sandboxID); err != nil {
			return "", err
		}
	}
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
