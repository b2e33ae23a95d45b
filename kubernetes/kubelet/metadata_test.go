package kubelet

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"

	criapi "k8s.io/cri-api/pkg/apis"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelson-os/keelson/network/metadataguard"
)

// sandboxList is a runtime whose sandboxes have their IDs as the paths of their networks, but for "host".
type sandboxList struct {
	criapi.RuntimeService
	all     []*cri.PodSandbox
	created int
}

func (l *sandboxList) ListPodSandbox(context.Context, *cri.PodSandboxFilter) ([]*cri.PodSandbox, error) {
	return l.all, nil
}

func (l *sandboxList) PodSandboxStatus(_ context.Context, id string, _ bool) (*cri.PodSandboxStatusResponse, error) {
	network := fmt.Sprintf(`,{"type":"network","path":%q}`, id)
	if id == "host" {
		network = ""
	}
	info := `{"pid":7,"runtimeSpec":{"linux":{"namespaces":[{"type":"ipc","path":"/x"}` + network + `]}}}`
	return &cri.PodSandboxStatusResponse{Info: map[string]string{"info": info}}, nil
}

func (l *sandboxList) CreateContainer(
	context.Context, string, *cri.ContainerConfig, *cri.PodSandboxConfig,
) (string, error) {
	l.created++
	return "", nil
}

func (l *sandboxList) StopPodSandbox(_ context.Context, id string) error {
	for _, s := range l.all {
		if s.Id == id {
			s.State = cri.PodSandboxState_SANDBOX_NOTREADY
		}
	}
	return nil
}

func TestOnlyTheNamedNamespacesPodsAreAdmittedToMetadata(t *testing.T) {
	var inForce string
	var broken error
	runtime := &sandboxList{}
	access := &metadataAccess{
		RuntimeService: runtime,
		namespaces:     []string{"cloud"},
		portsOf: func(path string) ([]metadataguard.Port, error) {
			link, err := strconv.Atoi(path)
			return []metadataguard.Port{{Link: link}}, err
		},
		load: func(_ context.Context, script string) error {
			inForce = script
			return broken
		},
	}
	start := func(id, namespace string) error {
		pod := &cri.PodSandboxMetadata{Namespace: namespace}
		runtime.all = append(runtime.all, &cri.PodSandbox{Id: id, Metadata: pod})
		_, err := access.CreateContainer(t.Context(), id, nil, &cri.PodSandboxConfig{Metadata: pod})
		return err
	}
	expect := func(err error, want ...metadataguard.Port) {
		t.Helper()
		if err != nil || inForce != metadataguard.Admit(want) {
			t.Fatalf("%v; want %v in%s", err, want, inForce)
		}
	}
	if err := start("1", "default"); err != nil || inForce != "" {
		t.Fatalf("another namespace's pod: %v%s", err, inForce)
	}
	expect(start("2", "cloud"), metadataguard.Port{Link: 2})
	expect(start("host", "cloud"), metadataguard.Port{Link: 2})
	expect(start("3", "cloud"), metadataguard.Port{Link: 2}, metadataguard.Port{Link: 3})
	expect(access.StopPodSandbox(t.Context(), "2"), metadataguard.Port{Link: 3})
	broken = errors.New("nft fails")
	if err := start("4", "cloud"); !errors.Is(err, broken) || runtime.created != 4 {
		t.Errorf("a pod that cannot be admitted: %v, and %d containers in all", err, runtime.created)
	}
}
