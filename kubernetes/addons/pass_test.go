package addons

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

func TestAPassOverSettledObjectsTakesOneRequestForEachKind(t *testing.T) {
	var names []string
	for i := range 100 {
		names = append(names, fmt.Sprint("page-", i))
	}
	s := newAPIServer()
	ap, fetches := s.newApplier(), 0
	ap.fetch = func(context.Context, int64, string) (string, error) {
		fetches++
		return addonOf("", names...).Manifest, nil
	}
	declared := kubelink.Declared{Addons: []config.Addon{{Name: "shop"}}, Stored: map[string]string{"shop": "1"}}
	for _, want := range []int{len(names), 1, 1} { // Each is a revision that changes something else.
		s.requests = 0
		declared.Revision++
		if got := summary(ap.applyAll(t.Context(), declared)); got != "shop applied" || s.requests != want {
			t.Errorf("%s after %d requests, want %d", got, s.requests, want)
		}
	}
	if fetches != 1 {
		t.Errorf("the manifest was fetched %d times", fetches)
	}
}

func TestAManifestThatCannotBeFetchedDropsNothing(t *testing.T) {
	s := newAPIServer()
	ap := s.newApplier()
	ap.applyAll(t.Context(), revision(1, addonOf("shop", "moved")))
	ap.fetch = func(context.Context, int64, string) (string, error) { return "", errors.New("no quorum") }
	next := revision(2, config.Addon{Name: "web"})
	next.Stored, next.Consent.Delete = map[string]string{"web": "1"}, []config.ObjectName{objectName("moved")}
	if got := summary(ap.applyAll(t.Context(), next)); got != "keelson-addons waiting" || s.labelOf("moved") != "shop" {
		t.Errorf("%s, and the object is %s", got, s.labelOf("moved"))
	}
}

func TestAWebhookThatIsDownDoesNotHoldUpItsOwnRepair(t *testing.T) {
	s := newScene(t, plain("guarded"), plain("webhook-settings"))
	s.noWebhook["guarded"] = true
	s.rounds("+webhook-settings", "waiting: ConfigMap guarded: its webhook does not answer yet")
}

func TestTheInventoryHoldsTheOldAndTheNewObjectsOfAWholeChange(t *testing.T) {
	ap, inv := newAPIServer().newApplier(), newInventory()
	for i := range 2 * config.MaxAddonObjects {
		name := objectName(fmt.Sprintf("kube-prometheus-stack-kubernetes-system-controller-manager-%d", i))
		inv.records[name] = record{ObjectName: name, UID: uuid.NewUUID(), Created: true}
	}
	must(0, ap.store.save(t.Context(), inv))
	if size := inv.stored.Size(); size > 1<<20 {
		t.Errorf("the ConfigMap has %d bytes", size)
	}
	if got := must(ap.store.load(t.Context())); !maps.Equal(got.records, inv.records) {
		t.Errorf("%d records were read back", len(got.records))
	}
}

func TestPlaceholdersAreLeftToWhoeverFillsThemIn(t *testing.T) {
	const (
		webhooks    = "apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, webhooks: "
		certificate = "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCkFBPT0KLS0tLS1FTkQgQ0VSVElGSUNBVEUtLS0tLQo="
		role        = "apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, "
	)
	c := newAPIServer().newApplier().client
	for text, stays := range map[string]bool{
		webhooks + "[{clientConfig: {caBundle: Cg==}}]":                                      false,
		webhooks + "[{clientConfig: {caBundle: " + certificate + "}}]":                       true,
		webhooks + "[{clientConfig: {caBundle: not base64}}]":                                true,
		"apiVersion: apiregistration.k8s.io/v1, kind: APIService, spec: {caBundle: ''}":      false,
		role + "rules: [], aggregationRule: {clusterRoleSelectors: [{matchLabels: {a: b}}]}": false,
		role + "rules: []": true,
	} {
		o := parsed("{" + text + "}")
		must(0, c.yield(t.Context(), place{}, o))
		after := string(must(o.MarshalJSON()))
		if got := strings.Contains(after, "caBundle") || strings.Contains(after, `"rules"`); got != stays {
			t.Errorf("%s became %s", text, after)
		}
	}
}
