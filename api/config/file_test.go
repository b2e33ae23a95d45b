package config_test

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

const layered = top + `kubernetes: {kubelet: {maxPods: 100, evictionHard: {memory.available: 1Gi}}}
labels: {from: cluster, site: a}
taints: [{key: a, effect: NoSchedule}]
groups:
  Big: {labels: {from: group}, kubelet: {maxPods: 200, evictionHard: {nodefs.available: 5%}}}
  small: {taints: []}
---
{apiVersion: keelson/v1, kind: Node, name: own, group: big, labels: {from: node},
 match: {mac: 02-00-00-00-00-01, serial: s1}}
---
{apiVersion: keelson/v1, kind: Node, name: other, match: {uuid: 4B65656C-736F-4E00-8000-0000000000AB}}
`

func TestANodeOverridesItsGroupAndThatTheCluster(t *testing.T) {
	const big = `{"evictionHard":{"memory.available":"1Gi","nodefs.available":"5%"},"maxPods":200}`
	for who, want := range map[[2]string]string{
		{"any", "big"}:   "map[from:group site:a] 1 " + big,
		{"own", "small"}: "map[from:node site:a] 1 " + big,
		{"any", "small"}: `map[from:cluster site:a] 0 {"evictionHard":{"memory.available":"1Gi"},"maxPods":100}`,
	} {
		s := parse(t, layered).Clone().Settings(who[0], who[1])
		if got := fmt.Sprint(s.Labels, len(s.Taints), " ", asJSON(t, s.Kubelet)); got != want {
			t.Errorf("%s: got %s, want %s", who, got, want)
		}
	}
}

func TestAClaimTakesAllThatItNames(t *testing.T) {
	const uuid = "4b65656c-736f-4e00-8000-0000000000ab"
	f, macs := parse(t, layered), []string{"02:00:00:00:00:09", "02:00:00:00:00:01"}
	for want, h := range map[string]config.Hardware{
		"own <nil>": {MACs: macs, Serial: "S1"}, " <nil>": {MACs: macs}, "other <nil>": {UUID: uuid},
		" several Node documents claim this machine: own, other": {MACs: macs, Serial: "s1", UUID: uuid},
	} {
		if name, err := f.Claim(h); fmt.Sprint(name, " ", err) != want {
			t.Errorf("%v: %s, %v", h, name, err)
		}
	}
}

func TestHiddenSecretsSurviveAnEditAndComeBack(t *testing.T) {
	f := parse(t, top+`kubernetes: {files: {a: planted-1}}
metrics: {token: planted-2-planted-2-planted-2}
registries: {r.example: {username: u, password: planted-3, mirrors: ["https://u:planted-4@m.example"]}}
groups: {g: {httpProxy: {password: planted-5}}}
addons:
  - name: a
    manifest: |
      {apiVersion: v1, kind: ConfigMap, metadata: {name: shown}}
      --- # next
      apiVersion: v1
      "kind": Secret
      metadata: {name: s}
      stringData: {k: planted-6}
      ---
      {apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Secret, metadata: {name: t}, data: {k: planted-7}}]}
---
{apiVersion: keelson/v1, kind: Node, name: a, logs: {authorization: planted-8}}
`)
	hidden, known := f.Clone(), map[config.Secret]config.Secret{}
	hidden.MapSecrets(func(s config.Secret) config.Secret {
		sum := sha256.Sum256([]byte(s))
		known[config.Mark(sum[:])] = s
		return config.Mark(sum[:])
	})
	text := asYAML(t, hidden)
	if strings.Contains(text, "planted") || !strings.Contains(text, "name: shown") {
		t.Error(text)
	}
	back := parse(t, text)
	back.MapSecrets(func(s config.Secret) config.Secret { return known[config.Secret(strings.TrimSpace(string(s)))] })
	if asJSON(t, back) != asJSON(t, f) {
		t.Error(asYAML(t, back))
	}
}

// The CLI keeps a hash of this, to know the file that a local cluster was made from.
func TestAnEmptyClusterIsEncodedAsItAlwaysWas(t *testing.T) {
	const want = `{"apiVersion":"","kind":"","name":"","kubernetes":{"podCIDRs":null,"serviceCIDRs":null},` +
		`"time":{},"slowdown":0}`
	if got := asJSON(t, config.Cluster{}); got != want {
		t.Error(got)
	}
}
