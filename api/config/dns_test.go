package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestBadStubDomainsAndStaticHostsAreNamed(t *testing.T) {
	many := ""
	for i := range maxStubDomains + 1 {
		many += fmt.Sprintf("d%d.example: [192.0.2.1], ", i)
	}
	for text, want := range map[string]string{
		`stubDomains: {corp.example: [192.0.2.53, "192.0.2.54:5353", "[2001:db8::1]:54"]}`: "",
		`stubDomains: {10.in-addr.arpa: ["2001:db8::1"], local: [192.0.2.53]}`:             "",
		`staticHosts: {nas: [192.0.2.9, "2001:db8::9"], mycluster.local: [0.0.0.0]}`:       "",

		"stubDomains: {corp.example: [ns.corp.example]}":         "not an IP address",
		`stubDomains: {corp.example: ["192.0.2.53:0"]}`:          "not an IP address",
		"stubDomains: {corp.example: [0.0.0.0]}":                 "not the address of one server",
		"stubDomains: {corp.example: [169.254.20.10]}":           "cluster DNS itself",
		"stubDomains: {a: ['::1', '::2', '::3', '::4']}":         "from 1 to 3",
		`stubDomains: {".": [192.0.2.53]}`:                       "network.nameservers",
		"stubDomains: {cluster.local: [192.0.2.53]}":             "the cluster's own",
		"stubDomains: {" + many + "}":                            "may have 64",
		"dns: false, stubDomains: {a.example: [192.0.2.53]}":     "no effect",
		"staticHosts: {db.default.svc.cluster.local: [1.2.3.4]}": "the cluster's own",
		`staticHosts: {"*.example": [192.0.2.9]}`:                "wildcards are not supported",
		"staticHosts: {nas: [192.0.2.0/24]}":                     "without a prefix length",
		"staticHosts: {192.0.2.9: [nas]}":                        "the name comes first",
		"staticHosts: {nas: [192.0.2.9], NAS.: [192.0.2.8]}":     "the same name as nas",
	} {
		_, err := Parse("cluster.yaml", []byte("apiVersion: keelson/v1\nkind: Cluster\nkubernetes: {"+text+"}"))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: got %v, want %q", text, err, want)
		}
	}
}

func TestDomainsMayBeWrittenInAnyCaseAndWithTheLastDot(t *testing.T) {
	f, err := Parse("cluster.yaml", []byte("apiVersion: keelson/v1\nkind: Cluster\n"+
		"kubernetes: {stubDomains: {Corp.Example.: [192.0.2.53]}, staticHosts: {NAS: [192.0.2.9]}}"))
	if err != nil {
		t.Fatal(err)
	}
	f.SetDefaults()
	k := f.Cluster.Kubernetes
	if got := fmt.Sprint(k.StubDomains, k.StaticHosts); got != "map[corp.example:[192.0.2.53]] map[nas:[192.0.2.9]]" {
		t.Errorf("they are read as %s", got)
	}
}
