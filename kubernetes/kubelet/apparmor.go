package kubelet

import (
	"context"

	criapi "k8s.io/cri-api/pkg/apis"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// appArmorOnRequest gives a container an AppArmor profile only if its pod asks for one. containerd would confine all
// others too, and has no setting for that. Its profile forbids mounts, and signals to the node's processes, whatever
// capabilities a container has been given.
type appArmorOnRequest struct{ criapi.RuntimeService }

func (a appArmorOnRequest) CreateContainer(
	ctx context.Context, sandboxID string, config *cri.ContainerConfig, sandbox *cri.PodSandboxConfig,
) (string, error) {
	if security := config.GetLinux().GetSecurityContext(); security != nil && security.GetApparmor() == nil {
		security.Apparmor = &cri.SecurityProfile{ProfileType: cri.SecurityProfile_Unconfined}
	}
	return a.RuntimeService.CreateContainer(ctx, sandboxID, config, sandbox)
}
