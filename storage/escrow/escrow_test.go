package escrow

import (
	"crypto/ecdh"
	"crypto/rand"
	"crypto/x509"
	"testing"
)

func newKey(t *testing.T) (private *ecdh.PrivateKey, public []byte) {
	t.Helper()
	private, err := ecdh.X25519().GenerateKey(rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	public, err = x509.MarshalPKIXPublicKey(private.Public())
	if err != nil {
		t.Fatal(err)
	}
	return private, public
}

// This also holds the bech32 encoding, since age checks the checksum of each key.
func TestOnlyTheRecoveryKeyUnwrapsASecret(t *testing.T) {
	key, public := newKey(t)
	wrapped, err := Wrap([]byte("the passphrase"), public)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := Unwrap(wrapped, key); err != nil || string(got) != "the passphrase" {
		t.Errorf("got %q: %v", got, err)
	}
	other, _ := newKey(t)
	if got, err := Unwrap(wrapped, other); err == nil {
		t.Errorf("another key gets %q", got)
	}
}

func TestNothingIsWrappedToWhatIsNoKey(t *testing.T) {
	for _, key := range [][]byte{nil, []byte("not a key")} {
		if _, err := Wrap([]byte("the passphrase"), key); err == nil {
			t.Errorf("%q is taken for a key", key)
		}
	}
}
