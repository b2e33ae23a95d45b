package addonsource_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/addonsource"
	"github.com/keelson-os/keelson/cli/charttest"
	"github.com/keelson-os/keelson/cli/infile"
)

type files = charttest.Files

// write writes a configuration with these add-ons among the files, and reads it back.
func write(t *testing.T, addons string, f files) (file *config.File, path string) {
	t.Helper()
	dir := t.TempDir()
	f.Write(t, dir)
	files{"cluster.yaml": "apiVersion: keelson/v1\nkind: Cluster\naddons: " + addons}.Write(t, dir)
	path = filepath.Join(dir, "cluster.yaml")
	file, err := infile.Config(path)
	if err != nil {
		t.Fatal(err)
	}
	return file, path
}

func resolve(t *testing.T, addons string, f files) (*config.File, error) {
	t.Helper()
	file, path := write(t, addons, f)
	return addonsource.Resolve(t.Context(), file, addonsource.Options{Path: path})
}

func configMap(name string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: " + name + "\n"
}

func TestADirectoryIsItsManifestsInOrderHoweverTheyWereSaved(t *testing.T) {
	utf16 := "\xff\xfe" + strings.Join(strings.Split(configMap("c"), ""), "\x00") + "\x00"
	f, err := resolve(t, "[{name: a, file: all}]", files{
		"all/1.yaml":      strings.TrimSpace(configMap("a")),
		"all/2.YML":       "\ufeff" + strings.ReplaceAll(configMap("b"), "\n", "\r\n"),
		"all/3/a.yaml":    utf16,
		"all/4.json":      `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "d"}}`,
		"all/5.yaml":      "# nothing yet",
		"all/README.md":   "a: b: c",
		"all/._1.yaml":    "\x00",
		"all/.git/a.yaml": configMap("hidden"),
	})
	if err != nil {
		t.Fatal(err)
	}
	names := ""
	for _, name := range config.Dropped(f.Cluster.Addons, nil) {
		names += name.Name
	}
	f.SetDefaults()
	if err := f.Validate(); err != nil || names != "abcd" {
		t.Error(names, err)
	}
}

func TestAFaultyFileIsNamed(t *testing.T) {
	for want, f := range map[string]files{
		"no such file":             {},
		"holds no object":          {"all/a.yaml": "", "all/b.txt": configMap("b")},
		"b.yaml: its line 5":       {"all/a.yaml": configMap("a"), "all/b.yaml": configMap("b") + "  name: c"},
		"a.yaml:1: it holds a":     {"all/a.yaml": "\x01"},
		"fence of a Markdown":      {"all/a.yaml": "```yaml\n" + configMap("a") + "```"},
		"name it under chart":      {"all/Chart.yaml": ""},
		"kubectl kustomize":        {"all/kustomization.yaml": ""},
		"more than 10 directories": {"all/" + strings.Repeat("a/", 11) + "a.yaml": ""},
	} {
		_, err := resolve(t, "[{name: a, file: all}]", f)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "add-on a") {
			t.Errorf("the error is %v, want %q", err, want)
		}
	}
	file, path := write(t, "[{name: a, file: pipe}, {name: b, file: large}]", files{"large": ""})
	if err := syscall.Mkfifo(filepath.Join(path, "../pipe"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(filepath.Join(path, "../large"), config.MaxAddonsSize+1); err != nil {
		t.Fatal(err)
	}
	_, err := addonsource.Resolve(t.Context(), file, addonsource.Options{Path: path})
	if err == nil || !strings.Contains(err.Error(), "not a regular file") || !strings.Contains(err.Error(), "32 MiB") {
		t.Error(err)
	}
}

const twoAddons = "[{name: App, chart: app, needs: [base], values: {password: planted}}, {name: base, file: base.yaml}]"

func twoSources() files {
	const name = "{{ .Release.Name }}-{{ (lookup `v1` `ConfigMap` `default` `base`).data.a }}"
	return files{
		"base.yaml":      configMap("base") + "data: {a: from-base}",
		"app/Chart.yaml": "{apiVersion: v2, name: app, version: 1.0.0}",
		"app/templates/a.yaml": configMap(name) +
			"---\n{apiVersion: v1, kind: Secret, metadata: {name: a}, " +
			"stringData: {a: {{ .Values.password }}, b: planted{{ uuidv4 }} } }",
	}
}

func TestAChartFollowsWhatItNeedsAndItsSecretsCanBeHidden(t *testing.T) {
	f, err := resolve(t, twoAddons, twoSources())
	if err != nil {
		t.Fatal(err)
	}
	f.MapSecrets(func(config.Secret) config.Secret { return "(hidden)" })
	text, err := f.YAML()
	if err != nil || !strings.Contains(string(text), "app-from-base") || strings.Contains(string(text), "planted") ||
		strings.Contains(string(text), "record:") {
		t.Error(string(text), err)
	}
}

func TestAConfigurationIsIdentifiedByWhatItsFilesHold(t *testing.T) {
	identify := func(sources files) *config.File {
		f, err := addonsource.Identify(write(t, twoAddons, sources))
		if err != nil {
			t.Fatal(err)
		}
		return f
	}
	first := identify(twoSources())
	if !reflect.DeepEqual(first, identify(twoSources())) {
		t.Error("the same files are taken for others")
	}
	for name := range twoSources() {
		changed := twoSources()
		changed[name] += "\n# changed"
		if reflect.DeepEqual(first, identify(changed)) {
			t.Errorf("a change of %s is missed", name)
		}
	}
}

func TestOnlyAChartCanBeRenderedAgain(t *testing.T) {
	file, path := write(t, twoAddons, twoSources())
	_, err := addonsource.Resolve(t.Context(), file, addonsource.Options{Path: path, Regenerate: []string{"base"}})
	if err == nil || !strings.Contains(err.Error(), `no add-on "base" with a chart`) {
		t.Error(err)
	}
}
