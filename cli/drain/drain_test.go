package drain

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/keelson-os/keelson/base/layout"
)

// An apiserver has the node "a", and records the changes that it is asked for.
type apiserver struct {
	cordoned bool
	// whenListing, if set, is called in place of listing the pods, which then fails.
	whenListing func()

	mu      sync.Mutex
	changes []string
}

func (s *apiserver) record(change string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changes = append(s.changes, change)
}

// recorded returns the changes, with the evictions in order of name, since those run side by side.
func (s *apiserver) recorded() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	slices.Sort(s.changes[min(1, len(s.changes)):])
	return s.changes
}

func (s *apiserver) getNode(w http.ResponseWriter, _ *http.Request) {
	fmt.Fprintf(w, `{"kind":"Node","apiVersion":"v1","metadata":{"name":"a"},"spec":{"unschedulable":%t}}`, s.cordoned)
}

func (s *apiserver) patchNode(w http.ResponseWriter, r *http.Request) {
	var patch corev1.Node
	if err := json.NewDecoder(r.Body).Decode(&patch); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if patch.Spec.Unschedulable {
		s.record("cordon " + patch.Annotations[layout.CordonedForBoot])
	} else {
		s.record("uncordon")
	}
	s.getNode(w, r)
}

func (s *apiserver) listPods(w http.ResponseWriter, _ *http.Request) {
	if s.whenListing != nil {
		s.whenListing()
		http.Error(w, "no", http.StatusForbidden)
		return
	}
	pod := func(name string) corev1.Pod {
		return corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "default"}}
	}
	managed, tolerant := pod("managed"), pod("tolerant")
	managed.OwnerReferences = []metav1.OwnerReference{{Kind: "ReplicaSet", Controller: new(true)}}
	tolerant.OwnerReferences = managed.OwnerReferences
	tolerant.Spec.Tolerations = []corev1.Toleration{{Key: controllerTaint}}
	_ = json.NewEncoder(w).
		Encode(corev1.PodList{Items: []corev1.Pod{pod("bare"), managed, tolerant}})
	// the drain fails
}

func (s *apiserver) drainer(t *testing.T) Drainer {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/v1/nodes/a", s.getNode)
	mux.HandleFunc("PATCH /api/v1/nodes/a", s.patchNode)
	mux.HandleFunc("GET /api/v1/pods", s.listPods)
	mux.HandleFunc("GET /api/v1", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, `{"resources":[{"name":"pods/eviction","kind":"Eviction","group":"policy","version":"v1"}]}`)
	})
	mux.HandleFunc(
		"POST /api/v1/namespaces/default/pods/{name}/eviction",
		func(w http.ResponseWriter, r *http.Request) {
			s.record("evict " + r.PathValue("name"))
			fmt.Fprintln(w, "{}")
		},
	)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return Drainer{Connect: func(context.Context) (kubernetes.Interface, error) {
		return kubernetes.NewForConfig(&rest.Config{Host: server.URL, QPS: -1})
	}}
}

func (s *apiserver) want(t *testing.T, changes ...string) {
	t.Helper()
	if got := s.recorded(); !slices.Equal(got, changes) {
		t.Errorf("got %q, want %q", got, changes)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestARestartSparesBarePodsAndCordonsForOneBoot(t *testing.T) {
	s := &apiserver{}
	must(t, s.drainer(t).ForRestart(t.Context(), "a", "boot-1"))
	s.want(t, "cordon boot-1", "evict managed", "evict tolerant")
}

func TestARoleChangeSparesPodsThatTolerateAControllerAndLiftsTheCordon(t *testing.T) {
	s := &apiserver{}
	must(t, s.drainer(t).ForRoleChange(t.Context(), "a"))
	s.want(t, "cordon ", "evict bare", "evict managed", "uncordon")
}

func TestARemovalEvictsEveryPod(t *testing.T) {
	s := &apiserver{}
	must(t, s.drainer(t).ForRemoval(t.Context(), "a"))
	s.want(t, "cordon ", "evict bare", "evict managed", "evict tolerant")
}

func TestANodeThatKubernetesDoesNotKnowNeedsNoDrain(t *testing.T) {
	s := &apiserver{}
	must(t, s.drainer(t).ForRemoval(t.Context(), "b"))
	s.want(t)
}

func TestAnInterruptedDrainLiftsItsOwnCordonAndNoOther(t *testing.T) {
	for cordoned, want := range map[bool][]string{false: {"cordon boot-1", "uncordon"}, true: nil} {
		ctx, interrupt := context.WithCancel(t.Context())
		s := &apiserver{cordoned: cordoned, whenListing: interrupt}
		if err := s.drainer(t).ForRestart(ctx, "a", "boot-1"); err == nil {
			t.Error("the drain succeeded")
		}
		s.want(t, want...)
	}
}

func TestWhichTolerationsKeepAPodOnAController(t *testing.T) {
	for toleration, want := range map[corev1.Toleration]bool{
		{Key: controllerTaint}:                            true,
		{Operator: corev1.TolerationOpExists}:             true,
		{Key: "gpu", Operator: corev1.TolerationOpExists}: false,
	} {
		pod := corev1.Pod{Spec: corev1.PodSpec{Tolerations: []corev1.Toleration{toleration}}}
		if got := toleratesController(pod); got != want {
			t.Errorf("%+v: got %t", toleration, got)
		}
	}
}
