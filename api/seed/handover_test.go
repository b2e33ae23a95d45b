package seed_test

import (
	"crypto/ecdh"
	"crypto/ed25519"
	"crypto/x509"
	"errors"
	"testing"

	"github.com/keelson-os/keelson/api/seed"
)

func recoveryKey(t *testing.T) (ed25519.PrivateKey, seed.Handover) {
	public, private, signingErr := ed25519.GenerateKey(nil)
	encryption, encryptionErr := ecdh.X25519().GenerateKey(nil)
	signing, firstErr := x509.MarshalPKIXPublicKey(public)
	encrypting, secondErr := x509.MarshalPKIXPublicKey(encryption.Public())
	if err := errors.Join(signingErr, encryptionErr, firstErr, secondErr); err != nil {
		t.Fatal(err)
	}
	return private, seed.Handover{Signing: signing, Encryption: encrypting}
}

func TestOnlyThePresentRecoveryKeyNamesTheNext(t *testing.T) {
	present, halves := recoveryKey(t)
	other, next := recoveryKey(t)
	owner, good := seed.Owner{RecoverySigning: halves.Signing}, next.SignedBy(present)
	if err := good.Verify(owner); err != nil {
		t.Error(err)
	}
	for name, h := range map[string]seed.Handover{
		"no proof":            next,
		"its own word":        next.SignedBy(other),
		"another half":        {Signing: good.Signing, Encryption: halves.Encryption, Proof: good.Proof},
		"halves out of order": seed.Handover{Signing: next.Encryption, Encryption: next.Signing}.SignedBy(present),
	} {
		if h.Verify(owner) == nil {
			t.Errorf("one with %s is taken", name)
		}
	}
}
