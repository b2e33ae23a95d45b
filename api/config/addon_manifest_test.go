package config_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

const configMapHead = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"

func fileWithManifest(manifest string) []byte {
	return fmt.Appendf(nil, "apiVersion: keelson/v1\nkind: Cluster\naddons:\n- name: web\n  manifest: %q\n", manifest)
}

func TestManifestsAreReadAsKubectlReadsThem(t *testing.T) {
	const a = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"}}`
	const flow = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"
	with := func(value string) string { return strings.TrimSuffix(a, "}") + `,"x":` + value + "}" }
	for _, c := range []struct{ name, manifest, want string }{
		{"booleans", configMapHead + "x: [no, On, y, 'no']", with(`[false,true,true,"no"]`)},
		{"numbers", configMapHead + "x: [0644, 0x10, 1_000, 1e3]", with(`[420,16,1000,1000]`)},
		{"a large number", configMapHead + "x: 18446744073709551615", with(`18446744073709551615`)},
		{"keys", configMapHead + "x: {on: a, 010: b}", with(`{"8":"b","true":"a"}`)},
		{"binary", configMapHead + "x: !!binary aGk=", with(`"hi"`)},
		{"a date", configMapHead + "x: 2030-01-02", with(`"2030-01-02"`)},
		{"nulls", configMapHead + "x: {EMPTY: , list: [~, {b: null}]}", with(`{"list":[null,{}]}`)},
		{"a merge", configMapHead + "x: [&m {a: 1, b: 1}, {<<: *m, b: 2}]", with(`[{"a":1,"b":1},{"a":1,"b":2}]`)},
		{"empty documents", "---\n# nothing\n---\n" + flow + "\n---\n", a},
		{"a line that ends in CR", flow + "\r\n---\r\n" + flow, a + a},
		{"text after the marker", "--- " + flow + "\n--- " + flow, a + a},
		{"JSON objects", a + "\n" + with(`"\/\ud83d\ude00"`), a + with(`"/😀"`)},
		{"nested lists", "{kind: List, items: [{kind: List, items: [" + flow + "]}, " + flow + "]}", a + a},
		{"a list of one kind", "{apiVersion: v1, kind: ConfigMapList, items: [{metadata: {name: a}}]}", a},
		{"an empty list", "apiVersion: v1\nkind: List\nitems:\n", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			f, err := config.Parse("file", fileWithManifest(c.manifest))
			if err != nil {
				t.Fatal(err)
			}
			objects, err := f.Cluster.Addons[0].Objects()
			got := ""
			for _, o := range objects {
				got += string(o)
			}
			if err != nil || got != c.want {
				t.Errorf("got %s, %v; want %s", got, err, c.want)
			}
		})
	}
}

func TestABadManifestIsRefusedInAFileAndLoadsOnceStored(t *testing.T) {
	named := func(more string) string { return "{apiVersion: v1, kind: Secret, metadata: {" + more + "}}" }
	lists := strings.Repeat(`{"a": "\ud83d\ude00", "kind": "List", "items": [`, 200) + strings.Repeat("]}", 200)
	bomb := configMapHead + "a: &a " + strings.Repeat("x", 100_000) + "\nb: [" + strings.Repeat("*a,", 20) + "]"
	for _, c := range []struct{ manifest, want string }{
		{"apiVersion: v1\nKind: ConfigMap\nmetadata: {name: a}", `unknown field "Kind"; did you mean "kind"?`},
		{"apiversion: v1\nkind: ConfigMap\nmetadata: {name: a}", `did you mean "apiVersion"?`},
		{"apiVersion: v1\nkind: ConfigMap\nMetadata: {name: a}", `did you mean "metadata"?`},
		{named("Name: a"), `did you mean "name"?`},
		{named("name: a, nameSpace: b"), `did you mean "namespace"?`},
		{named("name: no"), "each of them text"},
		{named("name: a, namespace: 7"), "metadata.namespace must be text"},
		{named("name: a, labels: {b: yes}"), "metadata.labels must map keys to text"},
		{named("name: a, annotations: [b]"), "metadata.annotations must map keys to text"},
		{"{apiVersion: a/b/c, kind: A, metadata: {name: a}}", "GROUP/VERSION"},
		{"{apiVersion: v1, kind: List, Items: [" + named("name: a") + "]}", "a List needs items"},
		{"{apiVersion: v1, kind: List, items: [" + named("Name: a") + "]}", `did you mean "name"?`},
		{"[planted]", "an object needs"},
		{configMapHead + "---\n" + configMapHead + configMapHead, `its line 8: the key "apiVersion" is given twice`},
		{named("name: a") + "\n" + named("name: b"), "document start"},
		{configMapHead + "x: !planted", "its line 4: a value that begins with ! or & needs quotes"},
		{configMapHead + "x: &planted", "needs quotes"},
		{configMapHead + "x: *planted", "needs quotes"},
		{configMapHead + "x: !!int planted", "JSON cannot hold it"},
		{configMapHead + "x: &a [*a]", "nested more than 100 deep"},
		{`{"apiVersion": "v1", "kind": "A", "kind": "B", "metadata": {"name": "a"}}`, `"kind" is given twice`},
		{lists, "100 deep"},
		{bomb, "larger than 1 MiB"},
	} {
		_, err := config.Parse("file", fileWithManifest(c.manifest))
		got := fmt.Sprint(err)
		if !strings.Contains(got, "file:5: ") || !strings.Contains(got, "add-on web") ||
			!strings.Contains(got, c.want) {
			t.Errorf("%.100q: got %s; want %s", c.manifest, got, c.want)
		}
		if strings.Contains(got, "planted") {
			t.Errorf("a value is quoted: %s", got)
		}
		stored := config.File{Cluster: config.Cluster{Addons: []config.Addon{{Name: "web", Manifest: c.manifest}}}}
		stored.SetDefaults()
		if err := stored.Validate(); err != nil {
			t.Errorf("%.100q does not load: %v", c.manifest, err)
		}
	}
}

func TestSecretsAreHiddenInEveryFormOfManifest(t *testing.T) {
	const rest = `"metadata": {"name": "a"}, "stringData": {"k": "planted"}}`
	for _, manifest := range []string{
		`{"apiVersion": "v1", "kind": "Secret", ` + rest,
		`{"apiVersion": "v1", "Kind": "Secret", ` + rest,
		`{apiVersion: v1, kind: SecretList, items: [{` + rest + "]}",
	} {
		f := config.File{Cluster: config.Cluster{Addons: []config.Addon{{Name: "web", Manifest: manifest}}}}
		f.MapSecrets(func(config.Secret) config.Secret { return "(hidden)" })
		if text, err := json.Marshal(f); err != nil || strings.Contains(string(text), "planted") {
			t.Errorf("%s, %v", text, err)
		}
	}
}
