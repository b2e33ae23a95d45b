// Package escrow encrypts secrets to the owner's recovery key, in age's format.
package escrow

import (
	"bytes"
	"crypto/ecdh"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"strings"

	"filippo.io/age"
)

// Recipient returns age's form of an X25519 key in PKIX DER.
func Recipient(key []byte) (*age.X25519Recipient, error) {
	parsed, _ := x509.ParsePKIXPublicKey(key) // an error leaves no key
	public, ok := parsed.(*ecdh.PublicKey)
	if !ok {
		return nil, errors.New("the recovery key is not an X25519 key")
	}
	return age.ParseX25519Recipient(bech32("age", public.Bytes()))
}

// Identity returns age's form of a private X25519 key.
func Identity(key *ecdh.PrivateKey) (*age.X25519Identity, error) {
	return age.ParseX25519Identity(strings.ToUpper(bech32("age-secret-key-", key.Bytes())))
}

// Wrap encrypts a secret to a public key in PKIX DER.
func Wrap(secret, key []byte) ([]byte, error) {
	recipient, err := Recipient(key)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	w, err := age.Encrypt(&out, recipient)
	if err != nil {
		return nil, err
	}
	if _, err := w.Write(secret); err != nil {
		return nil, err
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}

// Unwrap is the inverse of [Wrap].
func Unwrap(wrapped []byte, key *ecdh.PrivateKey) ([]byte, error) {
	identity, err := Identity(key)
	if err != nil {
		return nil, err
	}
	r, err := age.Decrypt(bytes.NewReader(wrapped), identity)
	if err != nil {
		return nil, fmt.Errorf("this recovery key does not open it: %w", err)
	}
	return io.ReadAll(r)
}
