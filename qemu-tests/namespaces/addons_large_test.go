package namespaces

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// wideDefinition has about a MiB of schema, as the definitions of Prometheus' operator do.
func wideDefinition(group string, random *rand.Rand) string {
	var text strings.Builder
	fmt.Fprintf(&text, `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.%[1]s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: Thing, plural: things}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
`, group)
	for i := range 2000 {
		const field = "          field%d:\n            type: string\n            description: %s\n"
		fmt.Fprintf(&text, field, i, prose(random, 400))
	}
	return text.String()
}

func prose(random *rand.Rand, size int) string {
	var text strings.Builder
	for text.Len() < size {
		fmt.Fprintf(&text, "w%x ", random.Uint32())
	}
	return text.String() + "end"
}

// largeAddons returns 30 MiB in a thousand objects.
func largeAddons() []config.Addon {
	random := rand.New(rand.NewPCG(1, 2))
	var operator, pages []string
	for _, group := range []string{"one.test", "two.test", "three.test"} {
		operator = append(operator, "{apiVersion: "+group+"/v1, kind: Thing, metadata: {name: first}, field7: seven}",
			wideDefinition(group, random))
	}
	operator = append(operator, "{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {key: planted-key}}")
	for i := range 1000 {
		page := fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: page-%d}\ndata:\n  text: |", i)
		for range 29 {
			page += "\n    " + prose(random, 1000)
		}
		pages = append(pages, page)
	}
	return []config.Addon{addonOf("operator", operator...), addonOf("pages", pages...)}
}

// logMemory says what the node's processes hold that is no file's.
func (n node) logMemory(t *testing.T, when string) {
	t.Helper()
	for _, pid := range n.Inside().Processes() {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // It may have ended.
		lines := regexp.MustCompile(`(?m)^(Name|VmHWM|RssAnon):.*`).FindAllString(string(status), -1)
		t.Log(when, strings.Join(strings.Fields(strings.Join(lines, " ")), " "))
	}
}

func TestLongThirtyMiBOfAddons(t *testing.T) {
	if !apart(t) {
		return
	}
	addons := largeAddons()
	if size := config.ManifestsSize(addons); size < 30<<20 {
		t.Fatalf("they have only %d bytes", size)
	}
	settings := string(must[[]byte](t)(os.ReadFile("testdata/cluster.yaml")))
	c := emptyCluster(t)
	c.Patience = 10 * time.Minute
	c.adopt(t, "a", "--config", rig.File(t, "large.yaml", settings+strings.TrimPrefix(fileOfAddons(addons...), top)))
	awaitApplied := func(t *testing.T) {
		t.Helper()
		for _, a := range addons {
			node{CLI: c.CLI}.awaitAddon(t, a.Name, "applied", "")
		}
	}
	var printed string
	clitest.InTurn(t, []clitest.Step{
		{Name: "TheyComeWithTheFirstConfiguration", Run: func(t *testing.T) {
			awaitApplied(t)
			c.AwaitJSONPath(t, "seven", "{.field7}", "things.three.test/first")
			all := c.Run(t, "kubectl", "get", "configmaps", "-l", layout.AddonLabel+"=pages", "--no-headers")
			rig.Equal(t, "the pages", strings.Count(all, "\n"), 1000)
			c.nodes["a"].logMemory(t, "applied:")
		}},
		{Name: "WhatIsPrintedCanBeEditedAndApplied", Run: func(t *testing.T) {
			printed = c.Run(t, "config", "get")
			if len(printed) < 30<<20 || strings.Contains(printed, "planted-key") {
				t.Fatalf("it has %d bytes, or shows the Secret", len(printed))
			}
			printed = strings.Replace(printed, "{name: page-500}", "{name: page-new}", 1)
			plan := apply(t, c.CLI, printed, "--yes")
			clitest.Mentions(t, plan, "{name: page-new}", "ConfigMap default/page-500 will be deleted")
			if len(plan) > 100<<10 {
				t.Errorf("the plan has %d bytes", len(plan))
			}
			c.Run(t, "kubectl", "wait", "--for=delete", "--timeout=5m", "configmap/page-500")
			awaitApplied(t)
			applies := []string{`"verb":"patch"`, `"username":"keelson:addons"`, `"name":"page-999"`}
			rig.Equal(t, "the applies of an unchanged object", countLines(c.Run(t, "logs", "audit"), applies), 1)
		}},
		{Name: "ReadersAndSupportGetTheirNames", Run: func(t *testing.T) {
			c.AddUser(t, "ada", "reader").Shows(t, "# ConfigMap page-new\n", "config", "get")
			files := rig.SearchForSecrets(t, c.Run(t, "support", "--file", "-"), []string{"planted-key"})
			clitest.Mentions(t, files["config.yaml"], "# ConfigMap page-new\n")
			c.nodes["a"].logMemory(t, "later:")
		}},
		{Name: "ABackupCarriesThem", Run: func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "cluster.backup")
			c.Run(t, "backup", file)
			c.nodes["a"].Off(t)
			fresh, code := c.blank(t)
			restoreOn(t, c.CLI, fresh, file, fresh.api, code)
			c.nodes["a"] = fresh
			c.introduce(t, "a")
			c.AwaitAllReady(t, 1)
			c.Run(t, "kubectl", "delete", "secret/db")
			c.AwaitJSONPath(t, "cGxhbnRlZC1rZXk=", "{.data.key}", "secret/db")
			awaitApplied(t)
			_, want, _ := strings.Cut(printed, "\n")
			if _, got, _ := strings.Cut(c.Run(t, "config", "get"), "\n"); got != want {
				t.Errorf("the configuration has %d bytes, and had %d", len(got), len(want))
			}
			fresh.logMemory(t, "restored:")
		}},
	})
}
