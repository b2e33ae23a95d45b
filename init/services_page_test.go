package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/graph"
)

var rewrite = flag.Bool("update", false, "rewrite docs/services.md")

const (
	servicesPage = "../docs/services.md"
	servicesHead = `# Services

A node runs these services. "keelson services" shows their states, and "keelson logs NAME" prints the log of one.
A service starts when those that it needs are ready, and stops before they restart. A node in namespaces lacks the
services that need a kernel or disks of its own. "make generate" writes this page from the code.
`
)

// allServices returns the node's services with those of the kubernetes process, and their groups in order.
func allServices(t *testing.T) (all []graph.Status, groups []string) {
	t.Helper()
	n, g := wired(t)
	n.view.Follow(t.Context(), g)
	all, _ = n.view.Statuses()
	services, err := n.services()
	if err != nil {
		t.Fatal(err)
	}
	for _, service := range services {
		groups = append(groups, service.Group)
	}
	return all, slices.Compact(groups)
}

func TestEveryServiceHasAGroupAndADescriptionOfOneLine(t *testing.T) {
	all, groups := allServices(t)
	if _, found := graph.Find(all, "kubelet"); !found {
		t.Fatal("the services of the kubernetes process are missing")
	}
	for _, s := range all {
		if s.Description == "" || len(s.Description) > 64 || !slices.Contains(groups, s.Group) {
			t.Errorf("%s has the description %q and the group %q", s.Name, s.Description, s.Group)
		}
	}
}

func TestThePageOfServicesIsCurrent(t *testing.T) {
	all, groups := allServices(t)
	var page strings.Builder
	page.WriteString(strings.ReplaceAll(servicesHead, `"`, "`"))
	for _, group := range groups {
		fmt.Fprintf(&page, "\n## %s\n\n| Service | What it does | Needs |\n|---|---|---|\n", group)
		for _, s := range all {
			if s.Group == group {
				fmt.Fprintf(&page, "| `%s` | %s | %s |\n", s.Name, s.Description, strings.Join(s.Needs, ", "))
			}
		}
	}
	if *rewrite {
		if err := os.WriteFile(servicesPage, []byte(page.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if stored, err := os.ReadFile(servicesPage); err != nil || string(stored) != page.String() {
		t.Errorf(`%s is out of date; run "make generate" (%v)`, servicesPage, err)
	}
}
