package seed

import (
	"crypto/ecdh"
	"crypto/ed25519"
	"crypto/x509"
	"errors"
	"fmt"
)

// A Handover is a statement, signed by the recovery key, that another key is to take its place.
type Handover struct {
	// Signing and Encryption are the public halves of the new key: Ed25519 and X25519, in PKIX DER.
	Signing, Encryption []byte
	// Proof is the old key's signature.
	Proof []byte
}

func (h Handover) message() []byte {
	return fmt.Appendf(nil, "keelson next recovery key 1\n%x %x", h.Signing, h.Encryption)
}

// SignedBy returns the handover with the proof of the old key's signing half.
func (h Handover) SignedBy(old ed25519.PrivateKey) Handover {
	h.Proof = ed25519.Sign(old, h.message())
	return h
}

// Verify reports whether the new key is usable, and an owner's recovery key has signed the handover.
func (h Handover) Verify(owner Owner) error {
	_, signs := publicKey[ed25519.PublicKey](h.Signing)
	encryption, encrypts := publicKey[*ecdh.PublicKey](h.Encryption)
	if !signs || !encrypts || encryption.Curve() != ecdh.X25519() {
		return errors.New("the new recovery key is not an Ed25519 and an X25519 key")
	}
	old, ok := publicKey[ed25519.PublicKey](owner.RecoverySigning)
	if !ok || !ed25519.Verify(old, h.message(), h.Proof) {
		return errors.New("that is not the cluster's recovery key")
	}
	return nil
}

func publicKey[T ed25519.PublicKey | *ecdh.PublicKey](der []byte) (T, bool) {
	parsed, _ := x509.ParsePKIXPublicKey(der) // an error leaves no key
	key, ok := parsed.(T)
	return key, ok
}
