package config_test

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

func TestARedactedFileHasOnlyWhatIsKnownNotToBeSecret(t *testing.T) {
	f := parse(t, `
apiVersion: keelson/v1
kind: Cluster
name: shown-1
logs: {otlp: "https://shown-2.example/planted?key=planted"}
httpProxy: {url: "http://shown-3.example:3128", username: planted, password: planted}
registries: {shown-4.example: {mirrors: ["https://planted:planted@mirror.example"]}}
backups: {s3: {endpoint: "https://s3.example", bucket: shown-5, accessKey: planted, secretKey: planted}}
groups: {g: {labels: {a: shown-6}, kubelet: {maxPods: 4242, staticPodURLHeader: {Authorization: [planted]}}}}
kubernetes:
  files: {shown-7: "kind: planted"}
  extraArgs:
    apiserver:
      service-account-jwks-uri: https://a.example/planted
      audit-webhook-config-file: /run/keelson/files/shown-7
      max-requests-inflight: "4343"
  admission:
    configuration:
      ImagePolicyWebhook: {apiVersion: shown-8/v1, kind: Policy, token: planted}
addons:
  - name: shop
    manifest: |
      # planted
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: shown-9, annotations: {a: planted}}
      spec: {template: {spec: {containers: [{name: a, args: [planted], env: [{name: A, value: planted}]}]}}}
      ---
      {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {dsn: planted}}
---
{apiVersion: keelson/v1, kind: Node, name: a, kubelet: {evictionHard: {memory.available: 444Mi}}}
`)
	before := asYAML(t, f)
	text := asYAML(t, f.Redacted())
	if strings.Contains(text, "planted") || asYAML(t, f) != before {
		t.Error(text)
	}
	for _, want := range strings.Fields(`shown-1 shown-2 shown-3 shown-4 shown-5 shown-6 files/shown-7 shown-8 shown-9
		4242 4343 444Mi`) {
		if !strings.Contains(text, want) {
			t.Errorf("%s is not shown in:\n%s", want, text)
		}
	}
	if _, err := config.ParseStored("redacted", []byte(text)); err != nil {
		t.Error(err)
	}
}

// A cluster refuses a placeholder that it holds no secret for, so a reader's copy cannot be applied by mistake.
func TestWhatIsRedactedCountsAsMarks(t *testing.T) {
	for _, fields := range []string{
		"addons: [{name: a, manifest: '{apiVersion: v1, kind: Namespace, metadata: {name: a}}'}]",
		"kubernetes: {extraArgs: {apiserver: {service-account-jwks-uri: 'https://a.example'}}}",
	} {
		placeholders := 0
		text := asYAML(t, parse(t, "apiVersion: keelson/v1\nkind: Cluster\n"+fields).Redacted())
		parse(t, text).MapSecrets(func(s config.Secret) config.Secret {
			if s.Hidden() {
				placeholders++
			}
			return s
		})
		if placeholders != 1 {
			t.Errorf("there are %d placeholders in:\n%s", placeholders, text)
		}
	}
}
