package rig

import (
	"encoding/base64"
	"os"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/pki"
)

// CheckWebhook checks that a pod's admission webhook guards a custom resource, and leaves one Widget behind.
// The nodes must hold, or be able to pull, [Agnhost] as "agnhost:1" of [Registry].
func (c Cluster) CheckWebhook(t testing.TB) {
	t.Helper()
	certificate, err := pki.SelfSigned(pki.Request{Name: "webhook", Hosts: []string{"webhook.default.svc"}})
	check(t, err)
	encoded, err := certificate.PEM()
	check(t, err)
	values := map[string][]byte{"certificate": encoded, "ca": pki.CertificatesPEM(certificate.Certificate)}
	c.Apply(t, os.Expand(string(read(t, Testdata("webhook.yaml"))), func(name string) string {
		return base64.StdEncoding.EncodeToString(values[name])
	}))
	c.AwaitPods(t, "webhook")

	const widget = `{"apiVersion": "keelson.test/v1", "kind": "Widget", "metadata": {"name": "NAME"},
		"data": {"webhook-e2e-test": "webhook-NAME"}}`
	c.Apply(t, strings.ReplaceAll(widget, "NAME", "allow"))
	unwanted := c.With(strings.ReplaceAll(widget, "NAME", "disallow"))
	unwanted.Refuses(t, "contains unwanted data", "kubectl", "create", "-f", "-")
	c.Kubectl(t, "delete", "pod/webhook", "validatingwebhookconfiguration/widgets")
}
