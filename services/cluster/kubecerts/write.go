package kubecerts

import (
	"encoding/json"
	"fmt"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
)

// WriteCertificate writes a certificate with its key, unless the CA did not
// sign it or the key is not its own.
func WriteCertificate(path string, ca *pki.CA, certificate pki.Certificate) error {
	if err := ca.Check(certificate); err != nil {
		return fmt.Errorf("refusing to write %s: %w", path, err)
	}
	data, err := certificate.PEM()
	if err != nil {
		return err
	}
	return atomicfile.WriteFile(path, data, 0o600)
}

// WriteBundle writes the certificates that are trusted for a CA.
func WriteBundle(path string, ca *pki.CA) error {
	return atomicfile.WriteFile(path, ca.Bundle(), 0o644)
}

// WriteSecretsKeys derives the keys that protect Secrets from the cluster's keys, and writes them.
func (d Dir) WriteSecretsKeys(cluster pki.Keyring) error {
	keys, err := json.Marshal(cluster.Derive("secrets"))
	if err != nil {
		return err
	}
	return atomicfile.WriteFile(d.SecretsKeys(), keys, 0o600)
}

// The kubeconfig names files instead of holding their content, because that is
// the only form in which client-go notices a renewed certificate.
const kubeconfig = `apiVersion: v1
kind: Config
clusters:
- name: local
  cluster:
    server: https://%s:%d
    certificate-authority: %q
users:
- name: local
  user:
    client-certificate: %[4]q
    client-key: %[4]q
contexts:
- name: local
  context: {cluster: local, user: local}
current-context: local
`

// WriteKubeconfig writes a client's certificate, and a kubeconfig that reaches the
// apiserver with it through the alias. It writes neither if the certificate is wrong.
func (d Dir) WriteKubeconfig(client Component, ca *pki.CA, certificate pki.Certificate) error {
	if err := WriteCertificate(d.Certificate(client), ca, certificate); err != nil {
		return err
	}
	text := fmt.Appendf(nil, kubeconfig,
		layout.APIServerAlias, layout.APIServerPort, d.Bundle(pki.Kubernetes), d.Certificate(client))
	return atomicfile.WriteFile(d.Kubeconfig(client), text, 0o600)
}
