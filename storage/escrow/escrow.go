// Package escrow encrypts to the owner's recovery key, in age's format.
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

// Identity returns age's form of the private half.
func Identity(key *ecdh.PrivateKey) (*age.X25519Identity, error) {
	return age.ParseX25519Identity(strings.ToUpper(bech32("age-secret-key-", key.Bytes())))
}

// Wrap encrypts a secret to a key.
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
	_, err = w.Write(secret)
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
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

// bech32 is the only form in which age takes a key (BIP 173).
func bech32(prefix string, data []byte) string {
	var groups []byte
	for bit := 0; bit < 8*len(data); bit += 5 {
		pair := uint16(data[bit/8]) << 8
		if bit/8+1 < len(data) {
			pair |= uint16(data[bit/8+1])
		}
		groups = append(groups, byte(pair>>(11-bit%8))&31)
	}
	sum := uint32(1)
	mix := func(group byte) {
		top := sum >> 25
		sum = sum&0x1ffffff<<5 ^ uint32(group)
		for i, generator := range []uint32{0x3b6a57b2, 0x26508e6d, 0x1ea119fa, 0x3d4233dd, 0x2a1462b3} {
			sum ^= generator * (top >> i & 1)
		}
	}
	for _, c := range []byte(prefix + "\x00") {
		mix(c >> 5)
	}
	for _, c := range []byte(prefix + string(groups) + "\x00\x00\x00\x00\x00\x00") {
		mix(c & 31)
	}
	for i := range 6 {
		groups = append(groups, byte((sum^1)>>(25-5*i))&31)
	}
	for i, group := range groups {
		groups[i] = "qpzry9x8gf2tvdw0s3jn54khce6mua7l"[group]
	}
	return prefix + "1" + string(groups)
}
