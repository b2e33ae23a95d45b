package gate

import (
	"context"
	"errors"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	criapi "k8s.io/cri-api/pkg/apis"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

func failure[T any](_ T, err error) error { return err }

// A reached runtime answers every call with errReached.
type reached struct{ criapi.RuntimeService }

var errReached = errors.New("the call reached the runtime")

func (reached) StopPodSandbox(context.Context, string) error       { return errReached }
func (reached) StartContainer(context.Context, string) error       { return errReached }
func (reached) StopContainer(context.Context, string, int64) error { return errReached }

func (reached) RunPodSandbox(context.Context, *cri.PodSandboxConfig, string) (string, error) {
	return "", errReached
}

func (reached) RestorePod(context.Context, *cri.RestorePodRequest) (*cri.RestorePodResponse, error) {
	return nil, errReached
}

func (reached) CreateContainer(context.Context, string, *cri.ContainerConfig, *cri.PodSandboxConfig) (string, error) {
	return "", errReached
}

func (reached) Status(context.Context, bool) (*cri.StatusResponse, error) { return nil, errReached }

func TestAShutGateHoldsJustTheCallsThatStartOrStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := &Gate{}
		r := g.Around(reached{})
		calls := map[string]func(context.Context) error{
			"RunPodSandbox":   func(ctx context.Context) error { return failure(r.RunPodSandbox(ctx, nil, "")) },
			"StopPodSandbox":  func(ctx context.Context) error { return r.StopPodSandbox(ctx, "a") },
			"RestorePod":      func(ctx context.Context) error { return failure(r.RestorePod(ctx, nil)) },
			"CreateContainer": func(ctx context.Context) error { return failure(r.CreateContainer(ctx, "", nil, nil)) },
			"StartContainer":  func(ctx context.Context) error { return r.StartContainer(ctx, "a") },
			"StopContainer":   func(ctx context.Context) error { return r.StopContainer(ctx, "a", 1) },
			"Status":          func(ctx context.Context) error { return failure(r.Status(ctx, false)) },
		}
		for _, shut := range []bool{false, true} {
			if shut {
				g.Shut()
			}
			for name, call := range calls {
				want := errReached
				if shut && name != "Status" {
					want = context.DeadlineExceeded
				}
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				if err := call(ctx); !errors.Is(err, want) {
					t.Errorf("shut: %t; %s: got %v, want %v", shut, name, err, want)
				}
				cancel()
			}
		}
	})
}

func TestTheStopOrderIsReportedWheneverItChanges(t *testing.T) {
	pod := func(name string, spec corev1.PodSpec) *corev1.Pod {
		meta := metav1.ObjectMeta{Name: name, Namespace: "default", UID: types.UID(name)}
		return &corev1.Pod{ObjectMeta: meta, Spec: spec}
	}
	always := new(corev1.ContainerRestartPolicyAlways)
	static := pod("mirror", corev1.PodSpec{Priority: new(int32(-5))})
	static.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "static"}
	client := fake.NewClientset(static, pod("plain", corev1.PodSpec{Priority: new(int32(0))}),
		pod("meshed", corev1.PodSpec{InitContainers: []corev1.Container{
			{Name: "proxy", RestartPolicy: always}, {Name: "migrate"}, {Name: "logs", RestartPolicy: always},
		}}))
	synctest.Test(t, func(t *testing.T) {
		reports := make(chan kubelink.StopOrder, 10)
		report := func(o kubelink.StopOrder) { reports <- o }
		factory := component.Informers(client, "", "")
		if err := component.FollowPods(t.Context(), factory, StopOrder, report); err != nil {
			t.Fatal(err)
		}
		want := kubelink.StopOrder{"static": {Priority: -5}, "meshed": {Sidecars: []string{"proxy", "logs"}}}
		if got := <-reports; !reflect.DeepEqual(got, want) {
			t.Errorf("at first: got %v, want %v", got, want)
		}
		for _, name := range []string{"plain", "meshed"} {
			synctest.Wait()
			if err := client.CoreV1().Pods("default").Delete(t.Context(), name, metav1.DeleteOptions{}); err != nil {
				t.Fatal(err)
			}
		}
		delete(want, "meshed")
		if got := <-reports; !reflect.DeepEqual(got, want) {
			t.Errorf("later: got %v, want %v", got, want)
		}
	})
}

// unloaded are policies that never come into force.
type unloaded struct{}

var errUnloaded = errors.New("the policies are not in force")

func (unloaded) AwaitNamespace(context.Context, string) error { return errUnloaded }
func (unloaded) AwaitSandbox(context.Context, string) error   { return errUnloaded }

func TestWhichPodsWaitForTheirPolicies(t *testing.T) {
	r := (&Gate{Policies: unloaded{}}).Around(reached{})
	again := &cri.PodSandboxMetadata{Attempt: 1}
	onNode := &cri.LinuxPodSandboxConfig{SecurityContext: &cri.LinuxSandboxSecurityContext{
		NamespaceOptions: &cri.NamespaceOption{Network: cri.NamespaceMode_NODE},
	}}
	for name, c := range map[string]struct {
		config             *cri.PodSandboxConfig
		sandbox, container error
	}{
		"a new pod":             {&cri.PodSandboxConfig{}, errUnloaded, errUnloaded},
		"a second sandbox":      {&cri.PodSandboxConfig{Metadata: again}, errReached, errUnloaded},
		"on the node's network": {&cri.PodSandboxConfig{Linux: onNode}, errReached, errReached},
	} {
		if _, err := r.RunPodSandbox(t.Context(), c.config, ""); !errors.Is(err, c.sandbox) {
			t.Errorf("the sandbox of %s: %v", name, err)
		}
		if _, err := r.CreateContainer(t.Context(), "id", nil, c.config); !errors.Is(err, c.container) {
			t.Errorf("a container of %s: %v", name, err)
		}
	}
}
