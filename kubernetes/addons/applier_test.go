package addons

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

func revision(number int64, addons ...config.Addon) kubelink.Declared {
	return kubelink.Declared{Revision: number, Addons: addons}
}

func summary(states []kubelink.Addon) string {
	var words []string
	for _, s := range states {
		words = append(words, s.Name+" "+s.State)
	}
	return strings.Join(words, ", ")
}

func TestWhatBecomesOfADroppedObject(t *testing.T) {
	type scene struct {
		*apiserver
		applier *applier
		next    *kubelink.Declared
	}
	for name, c := range map[string]struct {
		// change happens between the revision that has the object and the one that drops it.
		change func(scene)
		want   string
	}{
		"all conditions hold": {func(scene) {}, "gone"},
		"nobody agreed":       {func(s scene) { s.next.Consent.Delete = nil }, "released"},
		"it was replaced by hand": {func(s scene) {
			labels := s.objects["old"].GetLabels()
			s.put("old").SetLabels(labels)
		}, "released"},
		"its label was taken off": {func(s scene) { s.objects["old"].SetLabels(nil) }, "released"},
		"it owns a claim through another object": {func(s scene) {
			s.put("between")
			s.put("claim")
			s.own("old", "between")
			s.own("between", "claim")
		}, "released"},
		"it owns an object that stays": {func(s scene) { s.own("old", "kept") }, "released"},
		"its add-on is refused":        {func(s scene) { s.refuses["kept"] = true }, "shop"},
		"its manifest cannot be read":  {func(s scene) { s.next.Addons[0].Manifest = "{" }, "shop"},
		"it has moved to another add-on": {func(s scene) {
			s.next.Addons = append(s.next.Addons, addonOf("other", "old"))
		}, "other"},
		"its add-on's successor is refused": {func(s scene) {
			s.next.Addons, s.next.Consent.Successors = []config.Addon{addonOf("heir", "new")}, []string{"heir"}
			s.refuses["new"] = true
		}, "shop"},
		"a later revision is in force": {func(s scene) { s.applier.inForce = func() int64 { return 3 } }, "shop"},
	} {
		server := newAPIServer()
		server.newApplier().applyAll(t.Context(), revision(1, addonOf("shop", "kept", "old")))
		next := revision(2, addonOf("shop", "kept"))
		next.Consent.Delete = []config.ObjectName{objectName("old")}
		s := scene{server, server.newApplier(), &next}
		c.change(s)
		s.applier.applyAll(t.Context(), next)
		if got := server.labelOf("old"); got != c.want {
			t.Errorf("if %s, it is %s; want %s", name, got, c.want)
		}
	}
}

func parsed(text string) *unstructured.Unstructured {
	o := &unstructured.Unstructured{}
	must(0, o.UnmarshalJSON(must(yaml.YAMLToJSON([]byte(text)))))
	return o
}

func TestObjectsThatMayHoldDataStay(t *testing.T) {
	const retention = "spec: {persistentVolumeClaimRetentionPolicy: {whenDeleted: "
	for text, stays := range map[string]bool{
		"apiVersion: v1, kind: ConfigMap":                                     false,
		"apiVersion: v1, kind: Namespace":                                     true,
		"apiVersion: v1, kind: PersistentVolume":                              true,
		"apiVersion: v1, kind: PersistentVolumeClaim":                         true,
		"apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition": true,
		"apiVersion: apps/v1, kind: StatefulSet, " + retention + "Retain}}":   false,
		"apiVersion: apps/v1, kind: StatefulSet, " + retention + "Delete}}":   true,

		"apiVersion: db.example/v1, kind: Namespace":                                  false,
		"apiVersion: db.example/v1, kind: Table, metadata: {finalizers: [drop-data]}": true,
		"apiVersion: db.example/v1, kind: Table, metadata: {finalizers: [orphan]}":    false,
		"apiVersion: v1, kind: Service, metadata: {finalizers: [clean-up]}":           false,

		"apiVersion: v1, kind: Secret, metadata: {annotations: {helm.sh/resource-policy: keep}}": true,
	} {
		live := parsed("{" + text + "}")
		reason := reasonToStay(record{ObjectName: nameAsWritten(live), Created: true}, live)
		if (reason != "") != stays {
			t.Errorf("%s: the reason to stay is %q", text, reason)
		}
	}
}

func TestWhenAWorkloadIsAvailable(t *testing.T) {
	for text, want := range map[string]bool{
		"kind: Deployment, spec: {replicas: 2}, status: {availableReplicas: 2}":        true,
		"kind: Deployment, spec: {replicas: 2}, status: {availableReplicas: 1}":        false,
		"kind: Deployment, metadata: {generation: 2}, status: {observedGeneration: 1}": false,
		"kind: StatefulSet, spec: {replicas: 1}":                                       false,
		"kind: DaemonSet, status: {desiredNumberScheduled: 3, numberAvailable: 1}":     true,
		"kind: DaemonSet, status: {desiredNumberScheduled: 3}":                         false,
		"kind: DaemonSet":          true,
		"kind: ControllerRevision": true,
	} {
		if got := available(parsed("{apiVersion: apps/v1, " + text + "}")); got != want {
			t.Errorf("%s is available: %t", text, got)
		}
	}
}

func TestAnAddonWaitsForThoseThatItNeeds(t *testing.T) {
	s := newAPIServer()
	ap, web := s.newApplier(), addonOf("web", "page")
	web.Needs = []string{"db"}
	for _, refused := range []bool{true, false} {
		want := map[bool]string{true: "db failed, web waiting", false: "db applied, web applied"}[refused]
		s.refuses["table"] = refused
		got := summary(ap.applyAll(t.Context(), revision(1, web, addonOf("db", "table"))))
		if got != want || (s.objects["page"] == nil) != refused {
			t.Errorf("got %q, want %q; its page is %s", got, want, s.labelOf("page"))
		}
	}
}

func TestOnlyAnObjectThatHasChangedIsAppliedAgain(t *testing.T) {
	s := newAPIServer()
	ap, declared := s.newApplier(), revision(1, addonOf("shop", "a", "b", "c"))
	ap.applyAll(t.Context(), declared)
	s.applies = 0
	delete(s.objects, "a")
	s.objects["b"].SetLabels(nil)
	ap.applyAll(t.Context(), declared)
	if s.applies != 2 || s.labelOf("a") != "shop" || s.labelOf("b") != "shop" {
		t.Errorf("after %d applies, a is %s and b is %s", s.applies, s.labelOf("a"), s.labelOf("b"))
	}
}

func TestWhatTheFirstReleaseListedIsNeverDeleted(t *testing.T) {
	s := newAPIServer()
	s.newApplier().applyAll(t.Context(), revision(1, addonOf("shop", "old")))
	names := must(namesFormat.Encode([]config.ObjectName{objectName("old")}))
	stored := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: inventoryName},
		Data:       map[string]string{namesKey: string(names)},
	}
	ap := s.newApplier()
	must(ap.client.configMaps.Update(t.Context(), stored, metav1.UpdateOptions{}))
	next := revision(2)
	next.Consent.Delete = []config.ObjectName{objectName("old")}
	ap.applyAll(t.Context(), next)
	if got := s.labelOf("old"); got != "released" {
		t.Errorf("it is %s", got)
	}
}

func TestRoundsBackOffWhileAnAddonFailsAndStartAtOnceForANewRevision(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Second)
		defer cancel()
		began := time.Now()
		const secondRevisionAt, worksAt = 50 * time.Second, 53 * time.Second
		due := func(context.Context) kubelink.Declared {
			return revision(1 + min(int64(time.Since(began)/secondRevisionAt), 1))
		}
		var rounds []string
		round := func(context.Context, kubelink.Declared) []kubelink.Addon {
			rounds = append(rounds, fmt.Sprint(time.Since(began).Seconds()))
			if time.Since(began) < worksAt {
				return []kubelink.Addon{{State: failed}}
			}
			return []kubelink.Addon{{State: applied}}
		}
		var changes notify.Notifier
		time.AfterFunc(20*time.Second, changes.Notify) // The membership changes, and the revision stays.
		time.AfterFunc(secondRevisionAt, changes.Notify)
		s := newSchedule(due, round, func([]kubelink.Addon) {})
		must(0, reconcile.Loop{Inputs: reconcile.On(&changes), Step: s.step}.Run(ctx))
		if want := strings.Fields("0 1 3 7 15 30 45 50 51 53 83"); !slices.Equal(rounds, want) {
			t.Errorf("the rounds were at the seconds %v, want %v", rounds, want)
		}
	})
}
