package config_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

// Revisions, backups, seeds and a node's identity hold this JSON, and call at most Validate on it.
func TestWhatTheLastReleaseStoredKeepsItsMeaning(t *testing.T) {
	stored := strings.TrimSpace(read(t, "testdata/released/stored.json"))
	f := &config.File{}
	if err := json.Unmarshal([]byte(stored), f); err != nil {
		t.Fatal(err)
	}
	f.SetDefaults()
	if err := f.Validate(); err != nil || asJSON(t, f) != stored {
		t.Errorf("it became %s: %v", asJSON(t, f), err)
	}
	for _, printed := range []string{read(t, "testdata/released/printed.yaml"), asYAML(t, f)} {
		if refusal(printed) == "" {
			t.Error("as a new file it is taken, so this test shows nothing")
		}
		back, err := config.ParseStored("printed", []byte(printed))
		if err != nil {
			t.Fatal(err)
		}
		if got := asJSON(t, back); got != stored {
			t.Errorf("printed and read, it became %s", got)
		}
	}
}

// The CLI's home holds this hash, to know the file that a local cluster was made from.
func TestGoodFilesAreReadAsTheLastReleaseReadThem(t *testing.T) {
	for name, want := range map[string]string{
		"clean": "ac86c97a75b15cec40e0c045e5388a2ff4ab307706af59260c464059ab8c4009",
		"rich":  "73bb8489cb80b8799013d5f7737c0df8f3b8d824798ed7d302084117746adab5",
	} {
		f, err := config.Parse(name, []byte(read(t, "testdata/"+name+".yaml")))
		if err != nil {
			t.Fatal(err)
		}
		hash := sha256.New()
		for _, document := range f.Documents() {
			hash.Write(document)
		}
		if got := fmt.Sprintf("%x", hash.Sum(nil)); got != want {
			t.Errorf("%s has the hash %s", name, got)
		}
	}
}

func TestAFileWithoutDefaultsIsPrintedSoThatItIsTaken(t *testing.T) {
	const text = top + "kubernetes: {admission: {configuration: {PodSecurity: {a: 'no', b: '“b”'}}}}"
	f, err := config.Parse("c.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	if back, err := config.Parse("printed", []byte(asYAML(t, f))); err != nil || asJSON(t, back) != asJSON(t, f) {
		t.Errorf("%s: %v", asYAML(t, f), err)
	}
}
