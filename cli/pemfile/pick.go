package pemfile

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
)

// minRSABits is the least that UEFI firmware takes.
const minRSABits = 2048

// Certificates returns all of them, of which there must be one at least.
func (f *File) Certificates() ([]*x509.Certificate, error) {
	if len(f.certificates) == 0 {
		return nil, f.lacks("certificate")
	}
	return f.certificates, nil
}

// CertificateOf returns the one certificate of a key, whatever others there are.
func (f *File) CertificateOf(key crypto.Signer) (*x509.Certificate, error) {
	all, err := f.Certificates()
	if err != nil {
		return nil, err
	}
	own := slices.DeleteFunc(slices.Clone(all), func(c *x509.Certificate) bool {
		return !same(key.Public(), c.PublicKey)
	})
	switch len(own) {
	case 0:
		return nil, fmt.Errorf("%s holds the certificate of another key", f.name)
	case 1:
		return own[0], nil
	default:
		return nil, fmt.Errorf("%s holds %d certificates of the key; leave only the one to use", f.name, len(own))
	}
}

// ChainOf returns a key's certificate, and then the others, each after the one that it has signed.
// Any that are not above the key's come last, for the caller to refuse.
func (f *File) ChainOf(key crypto.Signer) ([]*x509.Certificate, error) {
	own, err := f.CertificateOf(key)
	if err != nil {
		return nil, err
	}
	var chain []*x509.Certificate
	rest := slices.Clone(f.certificates)
	next := slices.Index(rest, own)
	for next >= 0 {
		issuer := rest[next].RawIssuer
		chain = append(chain, rest[next])
		rest = slices.Delete(rest, next, next+1)
		next = slices.IndexFunc(rest, func(c *x509.Certificate) bool { return bytes.Equal(c.RawSubject, issuer) })
	}
	return append(chain, rest...), nil
}

// PrivateKey returns the one private key, of whatever kind.
func (f *File) PrivateKey() (crypto.Signer, error) {
	switch len(f.private) {
	case 0:
		return nil, f.lacks("usable private key")
	case 1:
		return f.private[0], nil
	default:
		return nil, fmt.Errorf("%s holds %d private keys; leave only the one to use", f.name, len(f.private))
	}
}

// RSAKey returns the one private key, if it can sign boot files.
func (f *File) RSAKey() (*rsa.PrivateKey, error) {
	signer, err := f.PrivateKey()
	if err != nil {
		return nil, err
	}
	if key, ok := signer.(*rsa.PrivateKey); ok && key.N.BitLen() >= minRSABits {
		return key, nil
	}
	return nil, f.wrongKind(signer.Public(), fmt.Sprintf("an RSA key of %d bits or more", minRSABits))
}

// P256Key returns the one private key, if it is of the kind that Keelson uses for TLS.
func (f *File) P256Key() (*ecdsa.PrivateKey, error) {
	signer, err := f.PrivateKey()
	if err != nil {
		return nil, err
	}
	if key, ok := signer.(*ecdsa.PrivateKey); ok && key.Curve == elliptic.P256() {
		return key, nil
	}
	return nil, f.wrongKind(signer.Public(), "an ECDSA P-256 key")
}

// P256PublicKey returns the one public key, if it is of the kind that Keelson uses for TLS.
func (f *File) P256PublicKey() (*ecdsa.PublicKey, error) {
	if len(f.public) == 0 {
		return nil, f.lacks("public key")
	}
	if len(f.public) > 1 {
		return nil, fmt.Errorf("%s holds %d public keys; leave only the one to use", f.name, len(f.public))
	}
	if key, ok := f.public[0].(*ecdsa.PublicKey); ok && key.Curve == elliptic.P256() {
		return key, nil
	}
	return nil, f.wrongKind(f.public[0], "an ECDSA P-256 key")
}

func (f *File) lacks(wanted string) error {
	var found []string
	if len(f.certificates) > 0 {
		found = append(found, "a certificate")
	}
	if len(f.private) > 0 {
		found = append(found, "a private key")
	}
	if len(f.public) > 0 {
		found = append(found, "a public key")
	}
	found = append(found, f.unusable...)
	switch {
	case len(found) == 0:
		return fmt.Errorf("%s holds no %s", f.name, wanted)
	case f.inDER:
		return fmt.Errorf("%s holds no %s, only %s in DER", f.name, wanted, found[0])
	default:
		return fmt.Errorf("%s holds no %s, only %s", f.name, wanted, strings.Join(found, " and "))
	}
}

func (f *File) wrongKind(key crypto.PublicKey, wanted string) error {
	kind := "a key of another kind"
	switch key := key.(type) {
	case *rsa.PublicKey:
		kind = fmt.Sprintf("an RSA key of %d bits", key.N.BitLen())
	case *ecdsa.PublicKey:
		kind = "an ECDSA key on the curve " + key.Params().Name
	case ed25519.PublicKey:
		kind = "an Ed25519 key"
	}
	return fmt.Errorf("%s holds %s, and %s is needed", f.name, kind, wanted)
}
