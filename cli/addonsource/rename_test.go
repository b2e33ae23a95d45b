package addonsource_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/addonsource"
)

func TestAChartThatIsInstalledAnewOverwritesNoPassword(t *testing.T) {
	install := func(name, namespace string, o addonsource.Options) (manifest string, err error) {
		file, path := write(t, "[{name: "+name+", chart: app, namespace: "+namespace+"}]", files{
			"app/Chart.yaml": "{apiVersion: v2, name: app, version: 1.0.0}",
			"app/templates/a.yaml": "{apiVersion: v1, kind: Secret, metadata: {name: db}, " +
				"stringData: {a: pw-{{ randAlphaNum 16 }}, url: {{ .Release.Name }}/{{ randAlpha 9 }} } }",
		})
		o.Path = path
		if file, err = addonsource.Resolve(t.Context(), file, o); err != nil {
			return "", err
		}
		return file.Cluster.Addons[0].Manifest, nil
	}
	password := regexp.MustCompile(`pw-\w{16}`).FindString
	shop, err := install("shop", "web", addonsource.Options{})
	if err != nil || password(shop) == "" {
		t.Fatal(shop, err)
	}
	edited := strings.Replace(shop, password(shop), "mine", 1)
	const byHand = "{apiVersion: v1, kind: Secret, metadata: {name: db, namespace: web}, data: {a: bWluZQ==}}"
	type manifests = map[string]string
	for name, c := range map[string]struct {
		inForce         manifests
		namespace, want string
	}{
		"a renamed chart":           {manifests{"shop": shop}, "web", "kept"},
		"a renamed manifest":        {manifests{"old": shop}, "web", "kept"},
		"a manifest with this name": {manifests{"store": shop}, "web", "kept"},
		"another namespace":         {manifests{"shop": shop}, "other", "new"},
		"an edited password":        {manifests{"shop": edited}, "web", "refused"},
		"no record":                 {manifests{"store": byHand}, "web", "refused"},
		"two holders":               {manifests{"shop": shop, "web": byHand}, "web", "refused"},
	} {
		o := addonsource.Options{InForce: c.inForce}
		store, err := install("store", c.namespace, o)
		got := "new"
		switch {
		case err != nil && strings.Contains(err.Error(), "Secret web/db: data.a") &&
			strings.Contains(err.Error(), "--regenerate store"):
			got = "refused"
		case err != nil:
			got = err.Error()
		case password(store) == password(shop):
			got = "kept"
			next := addonsource.Options{InForce: manifests{"store": store}, Rerender: []string{"store"}}
			if again, err := install("store", c.namespace, next); password(again) != password(shop) {
				t.Errorf("%s: the next rendering lost the password: %v", name, err)
			}
		}
		if got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
		o.Regenerate = []string{"store"}
		if store, err := install("store", c.namespace, o); err != nil || password(store) == password(shop) {
			t.Errorf("%s: the password was not made anew: %v", name, err)
		}
	}
}
