package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

func TestACommonMistakeGetsOneFaultThatNamesIt(t *testing.T) {
	for text, want := range map[string]string{
		"addons: [{name: a, manifest: hp.yaml}]":                `write "file"`,
		"addons: [{name: a, manifest: ../my addons/}]":          `write "file"`,
		`addons: [{name: a, manifest: "kind: A"}]`:              "an object needs",
		`kubernetes: {stubDomains: {"*.example": [192.0.2.9]}}`: "wildcards are not supported",
		`registries: {"https://docker.io": {username: a}}`:      "not a host name",
		`registries: {"docker.io:443/library": {username: a}}`:  "not a host name",
		`registries: {"docker.io:70000": {username: a}}`:        "its port must be",
		"registries:\n  *:\n    mirrors: []":                    "file:4: a key that begins with * needs quotes",
		"registries: {*: {mirrors: []}}":                        "file:3: a key that begins with * needs quotes",
		"kubernetes:\n  staticHosts:\n    *.example: []":        "file:5: a key that begins with * needs quotes",
	} {
		_, err := config.Parse("file", []byte("apiVersion: keelson/v1\nkind: Cluster\n"+text))
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Count(got, "file:") != 1 {
			t.Errorf("%s: got %s; want only %s", text, got, want)
		}
	}
}
