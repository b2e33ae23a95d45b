// Package signing signs boot files for Secure Boot, and the variables that have firmware trust the key.
package signing

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/binary"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/foxboron/go-uefi/authenticode"
)

// A Key is the image key, with the certificate by which firmware knows it.
type Key struct {
	*rsa.PrivateKey
	Certificate *x509.Certificate
}

// SelfCertified returns a key with a self-signed certificate. The certificate is always the same for one key, because
// sealed disks depend on its every byte.
func SelfCertified(private *rsa.PrivateKey) (Key, error) {
	id := sha256.Sum256(private.N.Bytes())
	template := &x509.Certificate{
		SerialNumber:       big.NewInt(1),
		Subject:            pkix.Name{CommonName: fmt.Sprintf("Keelson image key %.8x", id)},
		NotBefore:          time.Unix(0, 0),
		NotAfter:           time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		SignatureAlgorithm: x509.SHA256WithRSA,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	if err != nil {
		return Key{}, err
	}
	certificate, err := x509.ParseCertificate(der)
	return Key{private, certificate}, err
}

// Sign returns an EFI program with the key's signature added, unless it has it.
func (k Key) Sign(program []byte) ([]byte, error) {
	parsed, err := authenticode.Parse(bytes.NewReader(program))
	if err != nil {
		return nil, err
	}
	if signed, _ := parsed.Verify(k.Certificate); signed { // An error means that it is not.
		return program, nil
	}
	if _, err := parsed.Sign(k.PrivateKey, k.Certificate); err != nil {
		return nil, err
	}
	return parsed.Bytes(), nil
}

// Signers returns the certificates of those who have signed a program as it is.
func Signers(program []byte) (signers []*x509.Certificate, err error) {
	parsed, err := authenticode.Parse(bytes.NewReader(program))
	if err != nil {
		return nil, err
	}
	all, err := parsed.Signatures()
	if err != nil || len(all) == 0 {
		return nil, err
	}
	digest := parsed.Hash(crypto.SHA256)
	for _, s := range all {
		signed, err := authenticode.ParseAuthenticode(s.Certificate)
		if err != nil || !bytes.Equal(signed.Digest, digest) {
			continue
		}
		for _, certificate := range signed.Pkcs.Certs {
			if genuine, _ := signed.Pkcs.Verify(certificate); genuine { // An error means that it is not.
				signers = append(signers, certificate)
			}
		}
	}
	return signers, nil
}

// Signature returns the key's signature of a program, in the form that [WithSignature] takes.
func (k Key) Signature(program []byte) ([]byte, error) {
	parsed, err := parseUnsigned(program)
	if err != nil {
		return nil, err
	}
	return parsed.Sign(k.PrivateKey, k.Certificate)
}

// WithSignature returns a program with one signature in the place of those that it has.
func WithSignature(program, signature []byte) ([]byte, error) {
	parsed, err := parseUnsigned(program)
	if err != nil {
		return nil, err
	}
	if err := parsed.AppendSignature(signature); err != nil {
		return nil, err
	}
	return parsed.Bytes(), nil
}

// parseUnsigned leaves out a program's signatures. They are at its end, and an entry of its header leads to them.
func parseUnsigned(program []byte) (*authenticode.PECOFFBinary, error) {
	parsed, err := authenticode.Parse(bytes.NewReader(program))
	if err != nil || parsed.Datadir.Size == 0 {
		return parsed, err
	}
	const headerAt, entryInHeader, entrySize = 0x3c, 4 + 20 + 144, 8 // of a 64-bit program
	entry := int(binary.LittleEndian.Uint32(program[headerAt:])) + entryInHeader
	end := int(parsed.Datadir.VirtualAddress)
	if end < entry+entrySize || end+int(parsed.Datadir.Size) != len(program) {
		return nil, errors.New("the program's signatures are not at its end")
	}
	unsigned := bytes.Clone(program[:end])
	clear(unsigned[entry:][:entrySize])
	return authenticode.Parse(bytes.NewReader(unsigned))
}

// HasKey reports whether a certificate is of one of the keys, which are in PKIX DER.
func HasKey(certificate *x509.Certificate, keys ...[]byte) bool {
	isIts := func(key []byte) bool { return bytes.Equal(key, certificate.RawSubjectPublicKeyInfo) }
	return slices.ContainsFunc(keys, isIts)
}
