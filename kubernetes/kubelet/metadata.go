package kubelet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"slices"
	"strings"
	"sync"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	criapi "k8s.io/cri-api/pkg/apis"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/network/metadataguard"
)

// metadataAccess lets the pods of some namespaces reach the cloud's metadata service, from their first container on.
// What it has admitted stays so while this process is away.
type metadataAccess struct {
	criapi.RuntimeService
	namespaces []string
	portsOf    func(netns string) ([]metadataguard.Port, error)
	load       func(ctx context.Context, script string) error

	mu sync.Mutex
	// admitted are the IDs of the sandboxes that the kernel's rules were made for.
	admitted []string
}

// withMetadataAccess also replaces the admissions of an earlier process, whose namespaces may have been others.
func withMetadataAccess(ctx context.Context, runtime criapi.RuntimeService, namespaces []string) criapi.RuntimeService {
	a := &metadataAccess{RuntimeService: runtime, namespaces: namespaces, portsOf: metadataguard.PortsOf, load: runNFT}
	go func() {
		_, _ = graph.Persist(ctx, func() (bool, error) { return true, a.refresh(ctx) }) // It fails only as ctx ends.
	}()
	return a
}

func runNFT(ctx context.Context, script string) error {
	nft := exec.CommandContext(ctx, "nft", "-f", "-")
	nft.Stdin = strings.NewReader(script)
	if out, err := nft.CombinedOutput(); err != nil {
		return fmt.Errorf("admit pods to the metadata service: nft: %w: %.500s", err, out)
	}
	return nil
}

func (a *metadataAccess) CreateContainer(
	ctx context.Context, sandboxID string, config *cri.ContainerConfig, sandbox *cri.PodSandboxConfig,
) (string, error) {
	if slices.Contains(a.namespaces, sandbox.GetMetadata().GetNamespace()) && !a.has(sandboxID) {
		if err := a.refresh(ctx); err != nil {
			return "", err
		}
	}
	return a.RuntimeService.CreateContainer(ctx, sandboxID, config, sandbox)
}

func (a *metadataAccess) StopPodSandbox(ctx context.Context, id string) error {
	if err := a.RuntimeService.StopPodSandbox(ctx, id); err != nil || !a.has(id) {
		return err
	}
	return a.refresh(ctx)
}

func (a *metadataAccess) has(sandboxID string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Contains(a.admitted, sandboxID)
}

// refresh admits the sandboxes that run in the namespaces now, and no others.
func (a *metadataAccess) refresh(ctx context.Context) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	sandboxes, err := a.ListPodSandbox(ctx, nil)
	if err != nil {
		return fmt.Errorf("list the sandboxes: %w", err)
	}
	var ids []string
	var all []metadataguard.Port
	for _, s := range sandboxes {
		named := slices.Contains(a.namespaces, s.GetMetadata().GetNamespace())
		if !named || s.GetState() != cri.PodSandboxState_SANDBOX_READY {
			continue
		}
		ports, err := a.portsOfSandbox(ctx, s.GetId())
		if status.Code(err) == codes.NotFound || errors.Is(err, fs.ErrNotExist) {
			continue // It has ended since it was listed.
		}
		if err != nil {
			return fmt.Errorf("find the links of the sandbox %.12s: %w", s.GetId(), err)
		}
		ids, all = append(ids, s.GetId()), append(all, ports...)
	}
	if err := a.load(ctx, metadataguard.Admit(all)); err != nil {
		return err
	}
	a.admitted = ids
	return nil
}

// portsOfSandbox returns none for a sandbox on the node's network.
func (a *metadataAccess) portsOfSandbox(ctx context.Context, id string) ([]metadataguard.Port, error) {
	reply, err := a.PodSandboxStatus(ctx, id, true)
	if err != nil {
		return nil, err
	}
	// Only containerd's verbose status has the path of the network namespace.
	var info struct {
		RuntimeSpec struct{ Linux specs.Linux }
	}
	if err := json.Unmarshal([]byte(reply.GetInfo()["info"]), &info); err != nil {
		return nil, err
	}
	for _, namespace := range info.RuntimeSpec.Linux.Namespaces {
		if namespace.Type == specs.NetworkNamespace && namespace.Path != "" {
			return a.portsOf(namespace.Path)
		}
	}
	return nil, nil
}
