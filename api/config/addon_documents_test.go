package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

func configMapOf(size int) string {
	return "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  a: " + strings.Repeat("x", size) + "\n"
}

func TestALargeManifestIsPrintedAndReadBack(t *testing.T) {
	f := &config.File{}
	f.SetDefaults()
	f.Cluster.Addons = []config.Addon{{Name: "shop", Manifest: strings.Repeat(configMapOf(1<<20), 2)}}
	text, err := f.YAML()
	if err != nil {
		t.Fatal(err)
	}
	back, err := config.Parse("large.yaml", text)
	if err != nil || back.Cluster.Addons[0].Manifest != f.Cluster.Addons[0].Manifest {
		t.Fatalf("it has changed: %v", err)
	}
	// The rest of the file has its own limit all the same.
	_, err = config.Parse("large.yaml", fmt.Appendf(text, "labels: {a: %s}\n", strings.Repeat("x", config.MaxSize)))
	if !strings.Contains(fmt.Sprint(err), "larger than 1 MiB") {
		t.Errorf("got %.200v", err)
	}
}

func TestTheLimitsOfManifests(t *testing.T) {
	half := strings.Repeat("\n", config.MaxAddonsSize/2+1)
	many := strings.Repeat(configMapOf(1), config.MaxAddonObjects/2+1)
	for want, manifest := range map[string]string{
		"are larger than 32 MiB":                        half,
		"have 5002 objects":                             many,
		"its line 2: the document is larger than 4 MiB": configMapOf(4 << 20),
	} {
		err := config.CheckManifests([]config.Addon{{Name: "a", Manifest: manifest}, {Name: "b", Manifest: manifest}})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("want %q, got %.200v", want, err)
		}
	}
	aliased := "{apiVersion: keelson/v1, kind: Cluster, addons: [{name: a, manifest: &m '" +
		strings.Repeat("#", 1<<20) + "'}" + strings.Repeat(", {name: b, manifest: *m}", 32) + "]}"
	if _, err := config.Parse("f", []byte(aliased)); !strings.Contains(fmt.Sprint(err), "are larger than 32 MiB") {
		t.Errorf("with aliases: %.200v", err)
	}
}

func TestDocumentsAreTheSecretsThatMapSecretsFinds(t *testing.T) {
	const manifest = "# nothing\n--- # first\n{apiVersion: v1, kind: Secret, metadata: {name: a}}\n---\n---\n" +
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: b}}\n---\n{unreadable"
	f := config.File{Cluster: config.Cluster{Addons: []config.Addon{{Manifest: manifest}}}}
	documents, err := f.Cluster.Addons[0].Documents()
	var got, want []config.Secret
	for _, d := range documents {
		if d.Secret {
			got = append(got, config.Secret(manifest[d.From:d.To]))
		}
	}
	f.MapSecrets(func(s config.Secret) config.Secret {
		want = append(want, s)
		return s
	})
	if err == nil || len(documents) != 3 || len(got) != 2 || fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("of %+v the secrets are %q, want %q; the error is %v", documents, got, want, err)
	}
}
