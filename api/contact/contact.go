// Package contact is the proof that two strangers share a secret.
//
// A proof is HMAC-SHA256, keyed by the secret, over the prover's side, 32 bytes
// exported from the TLS connection (RFC 8446, section 7.5) and the payload that
// goes with it. It is worthless on any other connection, so nobody in the
// middle can relay it. Whoever sees a proof can test guesses offline: a secret
// needs 100 bits of entropy or more.
package contact

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
)

// Side says who makes a proof.
type Side string

// The two sides.
const (
	Caller Side = "caller"
	Node   Side = "node"
)

// ErrWrongSecret is returned by [Verify] for a proof that does not hold.
var ErrWrongSecret = errors.New("the other side does not hold the same secret")

// Prove returns side's proof on this connection.
func Prove(conn tls.ConnectionState, side Side, secret string, payload []byte) ([]byte, error) {
	binding, err := conn.ExportKeyingMaterial("EXPORTER-keelson-contact-v1", nil, 32)
	if err != nil {
		return nil, fmt.Errorf("bind the proof to the connection: %w", err)
	}
	mac := hmac.New(sha256.New, []byte(normalise(secret)))
	mac.Write([]byte(side + "\x00"))
	mac.Write(binding)
	mac.Write(payload)
	return mac.Sum(nil), nil
}

// Verify checks a proof that side sent on this connection.
func Verify(conn tls.ConnectionState, side Side, secret string, payload, proof []byte) error {
	want, err := Prove(conn, side, secret, payload)
	if err != nil {
		return err
	}
	if secret == "" || !hmac.Equal(want, proof) {
		return ErrWrongSecret
	}
	return nil
}

// normalise forgives how a person copies a code from a console.
func normalise(secret string) string {
	return strings.ToUpper(strings.Join(strings.Fields(strings.ReplaceAll(secret, "-", " ")), ""))
}
