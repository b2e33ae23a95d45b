package config_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

const clean = `apiVersion: keelson/v1
kind: Cluster
name: lab
kubernetes:
  podCIDRs: [10.8.0.0/16]
time:
  servers: [192.0.2.1]
`

func TestFilesAsPeopleSaveThemMeanTheSame(t *testing.T) {
	want := config.Cluster{Name: "lab", Kubernetes: config.Kubernetes{PodCIDRs: []string{"10.8.0.0/16"}}, Time: config.Time{Servers: []string{"192.0.2.1"}}}
	want.SetDefaults()
	for _, text := range []string{
		clean, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"), "---\n# nothing\n---\n" + clean + "---\n", strings.Replace(clean, "lab", "Lab", 1),
	} {
		got, err := config.ParseCluster("c.yaml", []byte(text))
		if got.SetDefaults(); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %+v: %v", text, got, err)
		}
	}
}

func TestFaultsAreNamedWithTheirLine(t *testing.T) {
	change := func(from, to string) string { return strings.Replace(clean, from, to, 1) }
	for text, want := range map[string]string{
		change("podCIDRs", "podCIRDs"):              `c.yaml:5: unknown field "podCIRDs"; did you mean "podCIDRs"?`,
		change("  servers", "\tservers"):            "c.yaml:7: it is indented with a tab",
		clean + "name: again\n":                     "c.yaml:8: mapping key \"name\" already defined at [3:1]",
		change("10.8.0.0/16", "10.96.0.0/12"):       "10.96.0.0/16 overlaps the pod range 10.96.0.0/12",
		change("10.8.0.0/16", "10.8.0.0"):           `c.yaml:5: kubernetes.podCIDRs: "10.8.0.0" lacks a prefix length`,
		clean + "registries: {../etc: {}}\n":        `"../etc" is not a host name`,
		clean + "---\n" + clean:                     "c.yaml:9: a second document",
		clean + "a: &a [x]\nb: *a\n":                "c.yaml:9: YAML aliases are not accepted",
		clean + "a: " + strings.Repeat("[", 40):     "nested more than 32 deep",
		clean + strings.Repeat("#", config.MaxSize): "larger than 256 KiB",
		change("16]", "16, fd00::/48]"):             "must have the same address families as podCIDRs",
		change("16]", "16]\n  virtualIP: 10.8.0.9"): "c.yaml:6: kubernetes.virtualIP: 10.8.0.9/32 overlaps the pod range",
		change("16]", "16]\n  podNetwork: vxlan"):   "must be wireguard, routed or none",
		change("16]", "16]\n  extraSANs: [a b]"):    "neither a host name nor an address",
		"":                                          "holds no Cluster document",
	} {
		if _, err := config.ParseCluster("c.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
