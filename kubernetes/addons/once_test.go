package addons

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// A scene is one add-on, "shop". Each of its rounds is made by a process that remembers nothing, as after a cold start
// or a change of the active controller.
type scene struct {
	*apiserver
	t        *testing.T
	declared kubelink.Declared
}

func newScene(t *testing.T, documents ...string) *scene {
	s := &scene{apiserver: newAPIServer(), t: t}
	s.declare(documents...)
	return s
}

func (s *scene) declare(documents ...string) {
	shop := config.Addon{Name: "shop", Manifest: strings.Join(documents, "\n---\n")}
	s.declared = revision(s.declared.Revision+1, shop)
}

// rounds makes a few, and checks what they have created and deleted, and the add-on's state and detail after them.
func (s *scene) rounds(wantEvents, wantState string) {
	s.t.Helper()
	s.events = nil
	var states []kubelink.Addon
	for range 3 {
		states = s.newApplier().applyAll(s.t.Context(), s.declared)
	}
	events, state := strings.Join(s.events, " "), states[0].State+": "+states[0].Detail
	if events != wantEvents || !strings.HasPrefix(state, wantState) {
		s.t.Fatalf("got %q and %q, want %q and %q", events, state, wantEvents, wantState)
	}
}

func jobWith(spec string) string {
	return fmt.Sprintf("{apiVersion: batch/v1, kind: Job, metadata: {name: job}, spec: {%s}}", spec)
}

func TestAJobWithATTLRunsOncePerChange(t *testing.T) {
	s := newScene(t, jobWith("template: one, ttlSecondsAfterFinished: 0"))
	s.rounds("+job", applied)
	s.end("job", "Complete")
	s.rounds("", applied)
	s.declare(jobWith("template: one, ttlSecondsAfterFinished: 0"), addonOf("", "other").Manifest)
	s.rounds("+other", applied)
	s.declare(jobWith("template: two, ttlSecondsAfterFinished: 0"), addonOf("", "other").Manifest)
	s.rounds("+job", applied)
	s.end("job", "Failed")
	s.rounds("", applied)
}

func TestAJobWithoutATTLIsCreatedAgainUntilItHasSucceeded(t *testing.T) {
	s := newScene(t, jobWith("template: one"))
	s.rounds("+job", applied)
	s.end("job", "Failed")
	s.rounds("", applied)
	delete(s.objects, "job")
	s.rounds("+job", applied)
	s.end("job", "Complete")
	s.rounds("", applied)
	delete(s.objects, "job")
	s.rounds("", applied)
}

func TestAChangedJobIsReplacedOnlyIfNothingIsLost(t *testing.T) {
	s := newScene(t, jobWith("template: one"))
	s.rounds("+job", applied)
	s.declare(jobWith("template: two"))
	s.rounds("-job +job", applied)
	s.declare(jobWith("template: invalid"))
	s.rounds("", failed)

	s.declare(jobWith("template: three"))
	s.put("claim").SetOwnerReferences([]metav1.OwnerReference{
		{APIVersion: "batch/v1", Kind: "Job", Name: "job", UID: s.objects["job"].GetUID()},
	})
	s.rounds("", "failed: Job job: it cannot be changed, and is not replaced because PersistentVolumeClaim")
	delete(s.objects, "claim")
	s.put("job")
	s.rounds("", "failed: Job job: it cannot be changed, and is not replaced because the add-on is not known")
}

func TestAJobThatAdmissionHasChangedIsNotReplaced(t *testing.T) {
	s := newScene(t, jobWith("template: one"))
	s.rounds("+job", applied)
	s.objects["job"].Object["spec"] = parsed(jobWith("template: mutated")).Object["spec"]
	s.rounds("", applied)
	s.declare(jobWith("template: two"))
	s.rounds("-job +job", applied)
}

func TestNothingRunsWhileItIsNotKnownWhatHasRun(t *testing.T) {
	s := newScene(t, jobWith("template: one, ttlSecondsAfterFinished: 0"))
	s.rounds("+job", applied)
	s.end("job", "Complete")
	configMaps := s.inventory.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	stored := must(configMaps.Get(t.Context(), inventoryName, metav1.GetOptions{}))
	stored.Data[recordsKey] = "{"
	must(configMaps.Update(t.Context(), stored, metav1.UpdateOptions{}))
	s.rounds("", waiting)
}
