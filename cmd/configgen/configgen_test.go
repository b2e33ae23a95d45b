package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/reason"
)

func TestEachCodeGetsAHeadingAndItsAdvice(t *testing.T) {
	page := string(reasonsPage([]reason.Entry{
		{Code: "NoLink", Meaning: "No carrier.", Advice: `read "{keelson} logs {service}"`},
		{Code: "NICNotFound", Meaning: "No NIC.", Advice: "plug one in"},
	}))
	const want = "\n## NICNotFound\n\nNo NIC.\n\n**What to do:** plug one in.\n" +
		"\n## NoLink\n\nNo carrier.\n\n**What to do:** read `keelson --node NODE logs SERVICE`."
	if got := strings.TrimPrefix(page, reasonsPreface); got != want {
		t.Errorf("the page is\n%s\nwant\n%s", got, want)
	}
}

func TestAFieldsCommentDescribesItInTheSchemaAndThePage(t *testing.T) {
	dir := t.TempDir()
	const source = "package config\ntype Time struct {\n// Two\n// lines.\nServers []string\n}\n"
	if err := os.WriteFile(filepath.Join(dir, "time.go"), []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	docs, err := readComments(dir)
	if err != nil {
		t.Fatal(err)
	}
	servers := rootSchema(docs).OneOf[0].Properties["time"].Properties["servers"]
	if servers.Description != "Two lines." || servers.Type != "array" || servers.Items.Type != "string" {
		t.Errorf("the schema is %+v", servers)
	}
	for _, row := range []string{"| `time` | [Time](#time) |", "| `servers` | list of string | Two lines. |"} {
		if !strings.Contains(string(referencePage(docs)), row) {
			t.Errorf("the page lacks %s", row)
		}
	}
}

func TestTheSchemaMarksSecretsAndHasUpstreamsFields(t *testing.T) {
	cluster := rootSchema(nil).OneOf[0].Properties
	if !cluster["metrics"].Properties["token"].WriteOnly {
		t.Error("the metrics' token is not marked as a secret")
	}
	if maxPods := cluster["kubernetes"].Properties["kubelet"].Properties["maxPods"]; maxPods.Format != "int32" {
		t.Errorf("the kubelet's maxPods is %+v", maxPods)
	}
}
