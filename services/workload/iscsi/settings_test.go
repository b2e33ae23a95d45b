package iscsi

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestEachNodeGetsANameOfItsOwnAndKeepsIt(t *testing.T) {
	named := func(dir, machineID string) string {
		name, err := ensureSettings(dir, machineID)
		if err != nil {
			t.Fatal(err)
		}
		return name
	}
	dir := t.TempDir()
	first := named(dir, "one")
	// RFC 3720, section 3.2.6.3.1
	if !regexp.MustCompile(`^iqn\.\d{4}-\d\d\.[a-z.]+:[a-z0-9]+$`).MatchString(first) {
		t.Errorf("%q is not an iSCSI qualified name", first)
	}
	if again := named(t.TempDir(), "one"); again != first {
		t.Errorf("the node is %s, and %s once its file is lost", first, again)
	}
	if other := named(t.TempDir(), "two"); other == first {
		t.Errorf("two nodes are %s", first)
	}
	if text, _ := os.ReadFile(filepath.Join(dir, "initiatorname.iscsi")); string(text) != "InitiatorName="+first+"\n" {
		t.Errorf("the file has %q", text)
	}
}

func TestWhatAnOperatorHasWrittenStays(t *testing.T) {
	for text, want := range map[string]string{
		"": nameFor("one"),
		"# InitiatorName=iqn.old\r\nInitiatorName=iqn.2020-01.com.example:a\r\n": "iqn.2020-01.com.example:a",
		"GenerateName=yes\n": "names no initiator",
	} {
		dir := t.TempDir()
		file := filepath.Join(dir, "initiatorname.iscsi")
		if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		if got, err := ensureSettings(dir, "one"); err != nil || !strings.Contains(got, want) {
			t.Errorf("%q gives %q, %v", text, got, err)
		}
		if after, _ := os.ReadFile(file); text != "" && string(after) != text {
			t.Errorf("%q has become %q", text, after)
		}
	}
}
