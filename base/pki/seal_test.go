package pki_test

import (
	"bytes"
	"crypto/x509"
	"testing"

	"github.com/keelson-os/keelson/base/pki"
)

func TestABoxOpensOnlyWithItsKeyAndForItsPurpose(t *testing.T) {
	key, other := pki.NewClusterKey(), pki.NewClusterKey()
	box := must(key.Seal("purpose", []byte("secret")))
	if secret, err := (pki.Keyring{other, key}).Unseal("purpose", box); string(secret) != "secret" {
		t.Errorf("the box holds %q; error: %v", secret, err)
	}
	if _, err := (pki.Keyring{key}).Unseal("another purpose", box); err == nil {
		t.Error("it opens for another purpose")
	}
	if _, err := (pki.Keyring{other}).Unseal("purpose", box); err == nil {
		t.Error("it opens with another key")
	}
}

func TestACAWhoseCertificateIsAnothersDoesNotOpen(t *testing.T) {
	keys := pki.Keyring{pki.NewClusterKey()}
	set := must(pki.Set{}.With(keys, pki.Node, pki.Etcd))
	swapped := set[pki.Node]
	swapped.Certificate = set[pki.Etcd].Certificate
	if _, err := (pki.Set{pki.Node: swapped}).Open(keys); err == nil {
		t.Error("it opens")
	}
}

func TestOnlyItsAddresseeOpensAnEnvelope(t *testing.T) {
	key, member := pki.NewClusterKey(), must(pki.NewKey())
	envelope := must(key.Envelope(must(x509.MarshalPKIXPublicKey(member.Public()))))
	if opened, err := pki.OpenEnvelope(member, envelope); !bytes.Equal(opened, key) {
		t.Errorf("the member got another key; error: %v", err)
	}
	if _, err := pki.OpenEnvelope(must(pki.NewKey()), envelope); err == nil {
		t.Error("a stranger opened it")
	}
}
