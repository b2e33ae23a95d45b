package config_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

func TestAnAddonHasOneSourceAndOnlyItsFields(t *testing.T) {
	addon := func(fields string) string { return top + "addons: [{name: a, " + fields + "}]" }
	const enforce = "namespaceLabels: {pod-security.kubernetes.io/enforce: "
	expect(t, []example{
		{addon("file: a.yaml, chart: a"), "only one of"},
		{addon("file: a.yaml, manifest: '# x'"), "only one of"},
		{addon("file: 'https://a.example/a.yaml'"), "it must be a path"},
		{addon("file: a.yaml, namespace: a"), "namespace: it is only for an add-on with a chart"},
		{addon("manifest: '', values: {a: 1}"), "values: it is only for an add-on with a chart"},
		{addon("chart: 'http://a.example/a.tgz'"), "https:// or oci://"},
		{addon("chart: 'https://me:pw@a.example/a.tgz'"), "must not hold a user"},
		{addon("chart: 'https://a.example/'"), "must end in the chart's name"},
		{addon("chart: a, namespace: A_b"), "not a valid name"},
		{addon("chart: a, values: values.yaml"), "valuesFiles"},
		{addon("chart: a, values: {a: {b: yes}}"), "write true or false"},
		{addon("chart: a, values: {a: [{b: 1, b: 2}]}"), "given twice"},
		{addon("chart: a, " + enforce + "priviledged}"), "must be one of"},
		{addon("chart: a, " + enforce + "baseline}}, {name: b, chart: b, " + enforce + "privileged}"), "other labels"},
		{top + "addons: [{chart: a, name: " + strings.Repeat("a", 54) + "}]", "release may have 53"},
	})
}

func TestValuesKeepNullAndWhatIsEmpty(t *testing.T) {
	f := parse(t, top+`addons: [{name: a, chart: a, values: {a: null, b: {labels: {c: ~}, d: [null, "", {}], e: []}}}]`)
	const want = `{"a":null,"b":{"d":[null,"",{}],"e":[],"labels":{"c":null}}}`
	for _, f := range []*config.File{f, parse(t, asYAML(t, f))} {
		if got := asJSON(t, f.Cluster.Addons[0].Values); got != want {
			t.Errorf("the values are %s", got)
		}
	}
}

// Otherwise a cluster would take the add-on for one that has dropped all its objects.
func TestAClusterRefusesAnAddonThatStillHasASource(t *testing.T) {
	for _, source := range []string{"file: a.yaml", "chart: 'oci://a.example/a'"} {
		f := parse(t, top+"addons: [{name: a, "+source+"}]")
		f.SetDefaults()
		if err := f.Validate(); err == nil || !strings.Contains(err.Error(), "only manifests") {
			t.Errorf("%s: %v", source, err)
		}
	}
}

func TestValuesAreHiddenFromReaders(t *testing.T) {
	f := parse(t, top+"addons: [{name: a, chart: 'https://a.example/a.tgz?planted', values: {a: [{b: planted}]}}]")
	if text := asYAML(t, f.Redacted()); strings.Contains(text, "planted") {
		t.Error(text)
	}
}

func TestHandlingSurvivesAsAnnotations(t *testing.T) {
	for _, h := range []config.Handling{
		{},
		{First: true, CreateOnly: true, Keep: true},
		{Hooks: []string{config.PreInstall, config.PostUpgrade}, Delete: []string{config.HookSucceeded}},
	} {
		if got := config.HandlingOf(h.Annotations()); !reflect.DeepEqual(got, h) {
			t.Errorf("%+v is read as %+v", h, got)
		}
	}
	if h := config.HandlingOf(map[string]string{"helm.sh/hook": "pre-install"}); h.Hooks != nil {
		t.Errorf("Helm's own annotation is read as %+v", h)
	}
}
