package config_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

// These tests go through every field of the schema, so they hold a new field to the same rules.

type schema struct {
	Type, Format         string
	Properties           map[string]*schema
	Items                *schema
	AdditionalProperties json.RawMessage
	OneOf                []*schema
}

// A place is a field in a file that has nothing else.
type place struct {
	*schema
	// path is as in errors, and before and after are the file round the value.
	path, before, after string
}

func (p place) with(value string) string { return p.before + value + " " + p.after }

// fault returns what Parse says of this very field.
func (p place) fault(value string) string {
	for line := range strings.Lines(refusal(p.with(value))) {
		if _, cause, found := strings.Cut(line, " "+p.path+": "); found {
			return strings.TrimSpace(cause)
		}
	}
	return ""
}

func (p place) isUpstream() bool {
	return p.Type == "" || strings.Contains(p.path, "kubelet.") || strings.Contains(p.path, "auditPolicy.")
}

func (p place) below(t *testing.T) (all []place) {
	t.Helper()
	key := func(name string, s *schema) {
		all = append(all, place{s, p.path + "." + name, p.before + "{" + name + ": ", "}" + p.after})
	}
	for name, s := range p.Properties {
		key(name, s)
	}
	if p.Items != nil {
		all = append(all, place{p.Items, p.path + "[0]", p.before + "[", "]" + p.after})
	}
	if strings.HasPrefix(string(p.AdditionalProperties), "{") {
		var values schema
		if err := json.Unmarshal(p.AdditionalProperties, &values); err != nil {
			t.Fatal(err)
		}
		key("k", &values)
	}
	for _, inner := range all {
		all = append(all, inner.below(t)...)
	}
	return all
}

func places(t *testing.T) (all []place) {
	t.Helper()
	var root schema
	if err := json.Unmarshal(config.Schema(), &root); err != nil {
		t.Fatal(err)
	}
	for i, before := range []string{top, top + "---\napiVersion: keelson/v1\nkind: Node\n"} {
		for name, s := range root.OneOf[i].Properties {
			// A group has the fields of a node, and a node's kubelet those of the cluster's.
			if name != "apiVersion" && name != "kind" && name != "groups" && name != "kubelet" {
				p := place{s, name, before + name + ": ", ""}
				all = append(append(all, p), p.below(t)...)
			}
		}
	}
	if len(all) < 400 {
		t.Fatalf("only %d fields were found", len(all))
	}
	return all
}

func TestNoNumberIsReadAsOctal(t *testing.T) {
	t.Parallel()
	outcome := func(text string) string {
		f, err := config.Parse("c.yaml", []byte(text))
		return fmt.Sprint(asJSON(t, f), err)
	}
	for _, p := range places(t) {
		if p.Type != "integer" && p.Type != "number" {
			continue
		}
		for _, number := range []string{"10", "9", "17777"} { // the last shows in an error where the file is refused
			if got, want := outcome(p.with("0"+number)), outcome(p.with(number)); got != want {
				t.Errorf("%s: 0%s gives %s, not %s", p.path, number, got, want)
			}
		}
	}
}

func TestNoFieldLosesTextToATagOrAnAnchor(t *testing.T) {
	t.Parallel()
	for _, p := range places(t) {
		for _, value := range []string{"!Secr3t", "&Secr3t"} {
			if got := p.fault(value); !strings.Contains(got, "needs quotes") || strings.Contains(got, "Secr3t") {
				t.Errorf("%s: %s gives %q", p.path, value, got)
			}
		}
	}
}

func TestNoZeroOfOursStandsForTheDefault(t *testing.T) {
	t.Parallel()
	for _, p := range places(t) {
		isAmount := p.Type == "integer" || p.Format == "go-duration"
		if isAmount && !p.isUpstream() && !strings.Contains(p.fault("0"), "is 0") {
			t.Errorf("%s takes 0", p.path)
		}
	}
}

func TestNoEmptyValueStandsForTheDefault(t *testing.T) {
	t.Parallel()
	// In these, empty means that there is none.
	none := []string{
		"labels.k", "value", "folder", "manifest", "files.k", "apiserver.k", "controllerManager.k", "scheduler.k",
		"metrics.from", "addons", "needs", "taints", "modules", "disks", "allow", "forward", "except", "mirrors",
		"interfaces", "bonds", "vlans", "routes", "addresses", "extraSANs", "loadBalancerCIDRs", "enable", "disable",
		"bridges", "creationTimestamp", "values.k", "valuesFiles", "namespaceLabels.k", "kernelArguments",
		"externalAddresses",
	}
	for _, p := range places(t) {
		if slices.ContainsFunc(none, func(end string) bool { return strings.HasSuffix("."+p.path, "."+end) }) {
			continue
		}
		if p.Type != "object" && p.fault("") == "" && !strings.HasSuffix(p.path, "]") {
			t.Errorf("%s may have no value", p.path)
		}
		if strings.HasSuffix(p.path, "]") && p.fault("~") == "" {
			t.Errorf("%s may be null", p.path)
		}
		empty := map[string]string{"string": `""`, "array": "[]"}[p.Type]
		if empty != "" && !p.isUpstream() && p.fault(empty) == "" {
			t.Errorf("%s may be %s", p.path, empty)
		}
	}
	for _, field := range []string{"backups: {s3: }", "kubernetes: {oidc: }", "kubernetes: {auditPolicy: {}}"} {
		expect(t, []example{{top + field, "it is empty"}})
	}
}
