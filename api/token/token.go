// Package token is the text with which a machine joins a cluster:
//
//	keelson1.ID.SECRET.AUTHORITY
//
// ID names the token, and is no secret. AUTHORITY is the SHA-256 of the node
// API's CA certificate, in hexadecimal. The machine and a controller
// each prove SECRET to the other, as package contact describes.
package token

import (
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// A Token is the parts of that text.
type Token struct{ ID, Secret, Authority string }

var pattern = regexp.MustCompile(`^keelson1\.([a-z2-7]{8})\.([a-z2-7]{26})\.([0-9a-f]{64})$`)

// Parse reads a token. It forgives capitals and the line breaks of a terminal.
func Parse(text string) (Token, error) {
	m := pattern.FindStringSubmatch(strings.ToLower(strings.Join(strings.Fields(text), "")))
	if m == nil {
		return Token{}, errors.New(`the token is not one that "keelson tokens create" printed; was all of it copied?`)
	}
	return Token{ID: m[1], Secret: m[2], Authority: m[3]}, nil
}

// Text returns the whole token, with its secret.
func (t Token) Text() string { return "keelson1." + t.ID + "." + t.Secret + "." + t.Authority }

// Hash returns a CA's hash, as a token carries it.
func Hash(ca *x509.Certificate) string {
	return fmt.Sprintf("%x", sha256.Sum256(ca.Raw))
}
