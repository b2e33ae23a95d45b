package configrollout

import (
	"encoding/json"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

func TestAManifestOfTheFirstReleaseKeepsItsMeaning(t *testing.T) {
	const manifest = `apiVersion: v1
kind: Namespace
metadata: {name: shop} # on
---
apiVersion: example.com/v1
kind: Panel
metadata: {name: "no", labels: {on: off}}
spec:
  é: [yes, NO, &word On, *word, true, nothing, 'n']
  y: 3
  text: |
    yes
`
	const (
		asText = `{"text":"yes\n","y":3,"é":["yes","NO","On","On",true,"nothing","n"]}`
		asNew  = `{"text":"yes\n","true":3,"é":[true,false,true,true,true,"nothing","n"]}`
	)
	var f config.File
	f.Cluster.Addons = []config.Addon{{Name: "shop", Manifest: manifest}}
	released, err := json.Marshal(f) // which is all that the first release sealed
	if err != nil {
		t.Fatal(err)
	}
	migrated := checkSpec(t, released, asText)
	again, err := encodeRevision(migrated)
	if err != nil {
		t.Fatal(err)
	}
	checkSpec(t, again, asText)

	f.Cluster.Addons[0].Manifest = "apiVersion: v1\nkind: Panel\nmetadata: {name: new}\n" +
		"spec: {é: [yes, NO, On, On, true, nothing, 'n'], y: 3, text: \"yes\\n\"}\n"
	fresh, err := encodeRevision(&f)
	if err != nil {
		t.Fatal(err)
	}
	checkSpec(t, fresh, asNew)
}

// checkSpec checks the spec of the last object in a stored revision's add-on.
func checkSpec(t *testing.T, stored []byte, want string) *config.File {
	t.Helper()
	f, err := decodeRevision(stored)
	if err != nil {
		t.Fatal(err)
	}
	objects, err := f.Cluster.Addons[0].Objects()
	if err != nil {
		t.Fatal(err)
	}
	var last struct{ Spec json.RawMessage }
	if err := json.Unmarshal(objects[len(objects)-1], &last); err != nil || string(last.Spec) != want {
		t.Errorf("the spec is %s, and should be %s: %v", last.Spec, want, err)
	}
	return f
}
