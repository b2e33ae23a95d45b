package helmchart

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/charttest"
)

type files = charttest.Files

// withMetadata returns a chart named app, unless the files have a Chart.yaml of their own.
func withMetadata(version string, f files) files {
	all := files{"Chart.yaml": "apiVersion: v2\nname: app\nversion: " + version + "\n"}
	maps.Copy(all, f)
	return all
}

// A fixture is the release shop, in the namespace store, on a computer of its own.
type fixture struct {
	Release
	t     *testing.T
	notes []string
}

func newFixture(t *testing.T, chart files) *fixture {
	f := &fixture{t: t}
	f.Name, f.Chart, f.Namespace, f.Dir = "shop", "app", "store", t.TempDir()
	f.Note = func(text string) { f.notes = append(f.notes, text) }
	withMetadata("1.0.0", chart).Write(t, f.Dir+"/app")
	return f
}

// apply renders the chart with values in JSON, and puts the manifest in force.
func (f *fixture) apply(values string) objectSet {
	f.t.Helper()
	f.Values, f.notes = nil, nil
	if err := json.Unmarshal([]byte(values), &f.Values); err != nil {
		f.t.Fatal(err)
	}
	manifest, err := f.Manifest(f.t.Context())
	if err != nil {
		f.t.Fatal(err)
	}
	if _, err := config.ReadManifest("the manifest", []byte(manifest)); err != nil {
		f.t.Fatal(err)
	}
	f.InForce = manifest
	objects, err := readObjects(manifest)
	if err != nil {
		f.t.Fatal(err)
	}
	return objects
}

func (f *fixture) refuses(want string) {
	f.t.Helper()
	if _, err := f.Manifest(f.t.Context()); err == nil || !strings.Contains(err.Error(), want) {
		f.t.Errorf("the error is %v, want %q", err, want)
	}
}

func (f *fixture) noted(want string) bool { return strings.Contains(strings.Join(f.notes, "\n"), want) }

type objectSet []*unstructured.Unstructured

func (s objectSet) named(name string) *unstructured.Unstructured {
	if i := slices.IndexFunc(s, func(o *unstructured.Unstructured) bool { return o.GetName() == name }); i >= 0 {
		return s[i]
	}
	return &unstructured.Unstructured{}
}

// data returns that of a ConfigMap or a Secret, as text.
func (s objectSet) data(name string) map[string]string {
	o := unstructured.Unstructured{Object: asStored(s.named(name))}
	data, _, _ := unstructured.NestedStringMap(o.Object, "data")
	for key, value := range data {
		if decoded, err := base64.StdEncoding.DecodeString(value); err == nil && o.GetKind() == "Secret" {
			data[key] = string(decoded)
		}
	}
	return data
}

func object(kind, name, rest string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: %s\nmetadata:\n  name: %s\n%s\n", kind, name, rest)
}

// showing returns a template of the ConfigMap shown, whose key x has the value of an expression.
func showing(expression string) string {
	return object("ConfigMap", "shown", "data: {x: {{ "+expression+" | quote }} }")
}

func declared(manifest string) []Declared {
	return []Declared{Declare(config.Addon{Manifest: manifest})}
}

const widgets = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec: {group: example.com, names: {kind: Widget}, versions: [{name: v1, served: true}, {name: v0, served: false}]}
`

// withCluster gives the release an apiserver of Kubernetes 1.35 that has these Secrets' data, by name.
func (f *fixture) withCluster(secrets map[string]string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		replies := map[string]string{
			"/version": `{"gitVersion": "v1.35.1"}`,
			"/api":     `{"versions": ["v1"]}`,
			"/apis":    `{"groups": []}`,
			"/api/v1":  `{"groupVersion":"v1","resources":[{"name":"secrets","kind":"Secret","namespaced":true}]}`,
		}
		for name, data := range secrets {
			secret := `{"apiVersion": "v1", "kind": "Secret", "data": ` + data + `}`
			replies["/api/v1/namespaces/store/secrets/"+name] = secret
		}
		w.Header().Set("Content-Type", "application/json")
		if replies[r.URL.Path] == "" {
			w.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprintln(w, replies[r.URL.Path])
	}))
	f.t.Cleanup(server.Close)
	f.Cluster = func(context.Context) (*rest.Config, error) { return &rest.Config{Host: server.URL}, nil }
}

func TestObjectsAreMarkedAndOrderedAsHelmInstallsThem(t *testing.T) {
	hook := func(name, events, more string) string {
		return object("Pod", name, "  annotations: {helm.sh/hook: '"+events+"', "+more+"}")
	}
	f := newFixture(t, files{
		"crds/widgets.yaml":   widgets,
		"templates/NOTES.txt": "not: an: object",
		"templates/a.yaml": object("Service", "web", "  annotations: {helm.sh/resource-policy: keep}") +
			object("ConfigMap", "elsewhere", "  namespace: other") + object("PersistentVolume", "disk", ""),
		"templates/hooks.yaml": hook("ten", "post-install,post-rollback", "helm.sh/hook-weight: '10'") +
			hook("b", "pre-install, pre-upgrade", "helm.sh/hook-delete-policy: 'hook-succeeded, hook-failed'") +
			hook("a", "post-upgrade", "") + hook("minus", "pre-install", "helm.sh/hook-weight: '-5'") +
			hook("test", "test", "") + hook("uninstall", "pre-delete", ""),
	})
	before := []string{config.BeforeHookCreation}
	want := []struct {
		name string
		config.Handling
	}{
		{"/store", config.Handling{First: true, CreateOnly: true}},
		{"/widgets.example.com", config.Handling{First: true, CreateOnly: true, Keep: true}},
		{"other/elsewhere", config.Handling{}},
		{"/disk", config.Handling{}},
		{"store/web", config.Handling{Keep: true}},
		{"store/minus", config.Handling{Hooks: []string{config.PreInstall}, Delete: before}},
		{"store/a", config.Handling{Hooks: []string{config.PostUpgrade}, Delete: before}},
		{"store/b", config.Handling{
			Hooks:  []string{config.PreInstall, config.PreUpgrade},
			Delete: []string{config.HookSucceeded, config.HookFailed},
		}},
		{"store/ten", config.Handling{Hooks: []string{config.PostInstall}, Delete: before}},
		{"store/keelson.release.shop", config.Handling{}},
	}
	objects := f.apply("{}")
	if len(objects) != len(want) {
		t.Fatal(f.InForce)
	}
	for i, o := range objects {
		name, h := o.GetNamespace()+"/"+o.GetName(), config.HandlingOf(o.GetAnnotations())
		if name != want[i].name || !reflect.DeepEqual(h, want[i].Handling) {
			t.Errorf("object %d is %s %+v, want %+v", i, name, h, want[i])
		}
	}
	if !f.noted("Pod uninstall") || objects.named("web").GetAnnotations()["meta.helm.sh/release-name"] != "shop" {
		t.Error(f.notes, f.InForce)
	}
	f.UpgradeCRDs = true
	if config.HandlingOf(f.apply("{}").named("widgets.example.com").GetAnnotations()).CreateOnly {
		t.Error("upgradeCRDs has no effect")
	}
}

func TestTheNamespaceGetsItsLabelsAndIsThereOnce(t *testing.T) {
	for _, template := range []string{"", object("Namespace", "store", "  labels: {own: a}")} {
		f := newFixture(t, files{"templates/a.yaml": template})
		f.NamespaceLabels = map[string]string{"pod-security.kubernetes.io/enforce": "privileged"}
		objects := f.apply("{}")
		o := objects.named("store")
		if h := config.HandlingOf(o.GetAnnotations()); len(objects) != 2 || !h.First || h.CreateOnly ||
			o.GetLabels()["pod-security.kubernetes.io/enforce"] != "privileged" {
			t.Error(f.InForce)
		}
	}
}

func TestAHookMayLeaveItsNameToTheApiserver(t *testing.T) {
	f := newFixture(t, files{"templates/a.yaml": "{apiVersion: v1, kind: Pod, " +
		"metadata: {generateName: run-, annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}}}"})
	first, second := f.apply("{}")[1].GetName(), f.apply(`{"a": 1}`)[1].GetName()
	if !strings.HasPrefix(first, "run-") || len(first) != len("run-12345") || first == second {
		t.Error(first, second)
	}
}

func TestValuesAreMergedAsHelmMergesThem(t *testing.T) {
	f := newFixture(t, files{
		"Chart.yaml": "{apiVersion: v2, name: app, version: 1.0.0, dependencies: [" +
			"{name: sub, version: 1.0.0, alias: db}, {name: cache, version: 1.0.0, condition: cache.enabled}]}",
		"values.yaml":                   "{m: {a: 0, b: 0, c: 0, d: 0, gone: 0}, cache: {enabled: true}}",
		"templates/a.yaml":              showing("toJson .Values.m"),
		"charts/sub-1.0.0.tgz":          subchart(t),
		"charts/cache/Chart.yaml":       "{apiVersion: v2, name: cache, version: 1.0.0}",
		"charts/cache/crds/w.yaml":      widgets,
		"charts/cache/templates/a.yaml": object("ConfigMap", "cache", ""),
	})
	files{"one.yaml": "m: {b: 1, c: 1, d: 1}", "two.yaml": "\ufeffm:\r\n  c: yes\r\n  d: 2\r\n"}.Write(t, f.Dir)
	f.ValuesFiles = []string{"one.yaml", "two.yaml"}
	objects := f.apply(`{"m": {"d": 3, "gone": null}, "cache": {"enabled": false}, "db": {"a": 4}, "global": {"g": 5}}`)
	if objects.data("shown")["x"] != `{"a":0,"b":1,"c":true,"d":3}` || objects.data("db")["x"] != "4 5" ||
		len(objects) != 4 {
		t.Error(f.InForce)
	}
}

func subchart(t *testing.T) string {
	const data = `data: {x: "{{ .Values.a }} {{ .Values.global.g }}"}`
	return string(files{
		"Chart.yaml":       "{apiVersion: v2, name: sub, version: 1.0.0}",
		"templates/a.yaml": object("ConfigMap", "{{ .Chart.Name }}", data),
	}.Archive(t))
}

func TestAChartIsRefusedWithTheReason(t *testing.T) {
	metadata := func(more string) files {
		return files{"Chart.yaml": "{apiVersion: v2, name: app, version: 1.0.0, " + more + "}"}
	}
	for want, chart := range map[string]files{
		"kubeVersion is <1.30":    metadata("kubeVersion: '<1.30'"),
		"library chart":           metadata("type: library"),
		"helm dependency build":   metadata("dependencies: [{name: db, version: 1.0.0}]"),
		"missing property 'size'": {"values.schema.json": `{"required": ["size"]}`},
		"name a host":             {"templates/NOTES.txt": `{{ required "name a host" .Values.host }}`},
		"app/templates/b.yaml":    {"templates/b.yaml": "a: b: c"},
		"metadata.name":           {"templates/a.yaml": "{apiVersion: v1, kind: Pod}"},
		"crds/a.yaml":             {"crds/a.yaml": "{{ not a template }}"},
		"more than 2000 times":    {"templates/a.yaml": "{{ range until 3000 }}{{ $_ := uuidv4 }}{{ end }}"},
	} {
		newFixture(t, chart).refuses(want)
	}
	for text, want := range map[string]string{
		"a: 1\nb: 2\na: 3":  "its line 3",
		"password: !Secr3t": "needs quotes",
		"\n":                "it is empty",
		"a:\n\tb: 1":        "its line 2: it is indented with a tab",
		"- a":               "mapping",
		"a: .inf":           "Helm cannot read it",
	} {
		f := newFixture(t, nil)
		files{"values.yaml": text}.Write(t, f.Dir)
		f.ValuesFiles = []string{"values.yaml"}
		f.refuses(want)
	}
	f := newFixture(t, nil)
	f.Version = "2.x"
	f.refuses("has the version 1.0.0")
	f.Chart = "."
	f.refuses("is not a chart")
	f.Chart = "app/Chart.yaml"
	f.refuses("not an archive")
}

func TestARenderingThatDoesNotEndIsGivenUp(t *testing.T) {
	f := newFixture(t, files{"templates/a.yaml": "{{ range until 20 }}{{ $_ := bcrypt `a` }}{{ end }}"})
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := f.Manifest(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
}

func TestAReleaseIsAnUpgradeOnceTheClusterHasAppliedIt(t *testing.T) {
	f := newFixture(t, files{"templates/a.yaml": showing(
		`with .Release }}{{ list .Name .Namespace .IsInstall .IsUpgrade .Revision $.Capabilities.KubeVersion.Minor`) +
		"{{ end }}"})
	f.withCluster(nil)
	for i, want := range []string{"true false 1", "true false 1", "false true 2", "false true 3"} {
		if i == 2 {
			f.withCluster(map[string]string{"keelson.release.shop": "{}"})
		}
		if got := f.apply(fmt.Sprintf(`{"a": %d}`, i)).data("shown")["x"]; got != "[shop store "+want+" 35]" {
			t.Errorf("step %d: %s", i, got)
		}
	}
	f.Namespace = "other"
	f.refuses("cannot move")
}

func TestCapabilitiesAreThoseThatTheClusterWillHave(t *testing.T) {
	for api, want := range map[string]bool{
		"apps/v1": true, "policy/v1/PodDisruptionBudget": true, "apiextensions.k8s.io/v1": true,
		"policy/v1beta1": false, "example.com/v1/Widget": true, "example.com/v0": false, "earlier.com/v1": true,
	} {
		f := newFixture(t, files{
			"crds/a.yaml":      widgets,
			"templates/a.yaml": showing(".Capabilities.APIVersions.Has `" + api + "`"),
		})
		f.Earlier = declared(strings.ReplaceAll(widgets, "example.com", "earlier.com"))
		if got := f.apply("{}").data("shown")["x"]; got != fmt.Sprint(want) {
			t.Errorf("%s: %s", api, got)
		}
	}
}

func TestLookupSeesTheClusterAndThenEarlierAddons(t *testing.T) {
	f := newFixture(t, files{
		"templates/a.yaml": showing("dig `data` `k` `bm9uZQ==` (lookup `v1` `Secret` `store` .Values.name) | b64dec"),
	})
	const content = "  namespace: store\nstringData: {k: declared}"
	f.Earlier = declared(object("Secret", "both", content) + object("Secret", "later", content))
	f.withCluster(map[string]string{"both": `{"k": "bGl2ZQ=="}`})
	for name, want := range map[string]string{"both": "live", "later": "declared", "missing": "none"} {
		if got := f.apply(`{"name": "` + name + `"}`).data("shown")["x"]; got != want {
			t.Errorf("%s: %s", name, got)
		}
	}
	f.Cluster = func(context.Context) (*rest.Config, error) { return nil, errors.New("it is down") }
	f.Rerender = true
	f.refuses("takes the apiserver: it is down")
}

func TestANewClusterRefusesOnlyAChartThatDependsOnWhatItCannotLookUp(t *testing.T) {
	for _, expression := range []string{
		"len (lookup `v1` `Node` `` ``).items",
		"dig `metadata` `uid` `` (lookup `v1` `Namespace` `` `kube-system`)",
		"with lookup `v1` `Service` `default` `kubernetes` }}{{ .spec.clusterIP }}{{ end }}{{ ``",
	} {
		f := newFixture(t, files{"templates/a.yaml": showing(expression)})
		f.refuses("only a running cluster can answer")
		f.OnlyCheck = true
		if f.apply("{}"); !f.noted("only a running cluster") {
			t.Error(f.notes)
		}
	}
	newFixture(t, files{
		"templates/a.yaml": showing("lookup `v1` `Secret` `store` `db`") +
			"{{ range (lookup `rbac.authorization.k8s.io/v1` `ClusterRole` `` ``).items }}# checked{{ end }}",
	}).apply("{}")
}
