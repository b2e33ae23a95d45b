package addons

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/api/config"
)

func handled(name string, h config.Handling) string {
	version, annotations := "v1", must(json.Marshal(h.Annotations()))
	if kindOf(name) == "Job" {
		version = "batch/v1, spec: {template: one, ttlSecondsAfterFinished: 0}"
	}
	return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s, annotations: %s}}",
		version, kindOf(name), name, annotations)
}

func hook(name, events string, policies ...string) string {
	return handled(name, config.Handling{Hooks: strings.Fields(events), Delete: policies})
}

func plain(name string) string { return handled(name, config.Handling{}) }

func TestHooksRunInOrderAndOncePerChange(t *testing.T) {
	chart := []string{
		plain("web"),
		hook("account", "pre-install pre-upgrade", config.BeforeHookCreation, config.HookSucceeded),
		hook("job-schema", "pre-install pre-upgrade"),
		hook("job-check", "post-install", config.HookSucceeded),
		hook("claim", "post-upgrade", config.BeforeHookCreation, config.HookSucceeded),
		handled("space", config.Handling{First: true, CreateOnly: true}),
	}
	s := newScene(t, chart...)
	s.rounds("+space +account +job-schema", "waiting: its pre-install hook Job job-schema has not finished")
	s.end("job-schema", "Complete")
	s.rounds("-account +web +job-check", "waiting: its post-install hook Job job-check has not finished")
	if _, hasTTL := ttlOf(s.objects["job-schema"]); !hasTTL {
		t.Error("the Job that stays has not got its TTL")
	}
	s.end("job-check", "Complete")
	s.rounds("-job-check", applied)
	s.declare(chart...)
	s.rounds("", applied)

	s.declare(append(chart, plain("more"))...)
	s.rounds("+account -job-schema +job-schema", "waiting: its pre-upgrade hook Job job-schema")
	s.end("job-schema", "Complete")
	s.rounds("-account +more +claim", applied)

	s.declared = revision(s.declared.Revision + 1)
	s.newApplier().applyAll(t.Context(), s.declared)
	s.declare(chart...)
	s.rounds("+account -job-schema +job-schema", "waiting: its pre-install hook")
}

func TestAFailedHookStopsItsAddonUntilItIsRetried(t *testing.T) {
	s := newScene(t, plain("web"),
		hook("account", "pre-install", config.HookSucceeded), hook("job", "pre-install", config.HookFailed))
	s.rounds("+account +job", waiting)
	s.end("job", "Failed")
	s.rounds("-job -account", "failed: its pre-install hook Job job failed: Why; to run its hooks again: "+
		"keelson kubectl -n kube-system annotate configmap keelson-addons failed-hook.keelson.io/shop-")

	configMaps := s.inventory.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	stored := must(configMaps.Get(t.Context(), inventoryName, metav1.GetOptions{}))
	delete(stored.Annotations, "failed-hook.keelson.io/shop")
	must(configMaps.Update(t.Context(), stored, metav1.UpdateOptions{}))
	s.rounds("+account +job", waiting)
	s.end("job", "Complete")
	s.rounds("-account +web", applied)
}

func TestPostHooksWaitForAWebhookAndNothingIsDroppedBeforePreHooks(t *testing.T) {
	s := newScene(t, plain("old"), plain("issuer"), hook("job-after", "post-install"))
	s.noWebhook["issuer"] = true
	s.rounds("+old", "waiting: ConfigMap issuer: its webhook does not answer yet")
	clear(s.noWebhook)
	s.rounds("+issuer +job-after", waiting)
	s.end("job-after", "Complete")
	s.rounds("", applied)

	s.declare(plain("issuer"), hook("job-before", "pre-upgrade"))
	s.declared.Consent.Delete = []config.ObjectName{objectName("old")}
	s.rounds("+job-before", waiting)
	s.end("job-before", "Complete")
	s.rounds("-old", applied)
}

func TestAHookDoesNotDeleteSomebodyElsesObject(t *testing.T) {
	s := newScene(t, hook("settings", "pre-install"))
	s.put("settings")
	s.rounds("", "failed: ConfigMap settings: it is a hook, and an object that no add-on has made has its name")
}

func TestAHookThatOwnsAClaimStaysInSpiteOfItsPolicy(t *testing.T) {
	database := hook("database", "pre-install pre-upgrade", config.BeforeHookCreation)
	s := newScene(t, database)
	s.rounds("+database", applied)
	s.put("claim")
	s.own("database", "claim")
	s.declare(database, plain("web"))
	s.rounds("+web", applied)
}

func TestWhatIsOnlyCreatedIsLeftAsItIs(t *testing.T) {
	createOnly := config.Handling{CreateOnly: true}
	s := newScene(t, handled("there", createOnly), handled("new", createOnly))
	s.put("there")
	s.rounds("+new", applied)
	if s.applies != 1 || s.labelOf("there") != "released" {
		t.Errorf("after %d applies, the object that was there is %s", s.applies, s.labelOf("there"))
	}
}
