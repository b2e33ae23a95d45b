package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"
)

// An Authority signs certificates.
type Authority struct {
	Certificate *x509.Certificate
	Key         *ecdsa.PrivateKey
	// Trusted holds Certificate, and during a rotation the other root too.
	Trusted []*x509.Certificate
}

// NewKey returns a new key of the one kind that Keelson uses for TLS.
func NewKey() (*ecdsa.PrivateKey, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

// NewAuthority returns a new root.
func NewAuthority(name string) (*Authority, error) {
	key, err := NewKey()
	if err != nil {
		return nil, err
	}
	template := Request{Name: "keelson " + name}.template()
	template.IsCA, template.KeyUsage = true, x509.KeyUsageCertSign|x509.KeyUsageDigitalSignature
	certificate, err := create(template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	return &Authority{certificate, key, []*x509.Certificate{certificate}}, nil
}

func create(template, parent *x509.Certificate, public crypto.PublicKey, signer crypto.Signer) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, public, signer)
	if err != nil {
		return nil, fmt.Errorf("sign a certificate for %s: %w", template.Subject.CommonName, err)
	}
	return x509.ParseCertificate(der)
}

// backdating allows for a peer whose clock is behind.
const backdating = time.Hour

// A Request describes a certificate.
type Request struct {
	Name   string
	Groups []string
	// Member, if set, is the key ID of the member whose membership the certificate depends on.
	Member string
	// Hosts are names and addresses. With any, the certificate is a server's.
	Hosts []string
	// Client makes the certificate a client's, too or only.
	Client bool
	// Lifetime is zero for a certificate that does not depend on the clock.
	Lifetime time.Duration
}

func (r Request) template() *x509.Certificate {
	t := &x509.Certificate{
		Subject:   pkix.Name{CommonName: r.Name, Organization: r.Groups},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage: x509.KeyUsageDigitalSignature, BasicConstraintsValid: true,
	}
	if r.Member != "" {
		t.Subject.OrganizationalUnit = []string{memberPrefix + r.Member}
	}
	if r.Lifetime != 0 {
		t.NotBefore, t.NotAfter = time.Now().Add(-backdating), time.Now().Add(r.Lifetime)
	}
	if r.Client {
		t.ExtKeyUsage = append(t.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	}
	if len(r.Hosts) > 0 {
		t.ExtKeyUsage = append(t.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	for _, host := range r.Hosts {
		if addr, err := netip.ParseAddr(host); err == nil {
			t.IPAddresses = append(t.IPAddresses, addr.AsSlice())
		} else {
			t.DNSNames = append(t.DNSNames, host)
		}
	}
	return t
}

const memberPrefix = "keelson-member:"

// MemberOf returns a certificate's [Request.Member].
func MemberOf(c *x509.Certificate) string {
	for _, unit := range c.Subject.OrganizationalUnit {
		if id, ok := strings.CutPrefix(unit, memberPrefix); ok {
			return id
		}
	}
	return ""
}

// ParsePublicKey reads a key of the one kind that Keelson signs, in PKIX DER.
func ParsePublicKey(der []byte) (*ecdsa.PublicKey, error) {
	parsed, _ := x509.ParsePKIXPublicKey(der)
	if key, ok := parsed.(*ecdsa.PublicKey); ok && key.Curve == elliptic.P256() {
		return key, nil
	}
	return nil, errors.New("the public key is not an ECDSA P-256 key in PKIX DER")
}

// Trust returns an authority that checks certificates against the roots in a PEM bundle, and cannot sign.
func Trust(bundle []byte) (*Authority, error) {
	a := &Authority{}
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		c, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		a.Certificate, a.Trusted = c, append(a.Trusted, c)
	}
	if a.Certificate == nil {
		return nil, errors.New("the authorities hold no PEM certificate")
	}
	return a, nil
}

// Sign returns a certificate for somebody else's key.
func (a *Authority) Sign(r Request, public crypto.PublicKey) (*x509.Certificate, error) {
	return create(r.template(), a.Certificate, public, a.Key)
}

// Issue returns a certificate with a new key.
func (a *Authority) Issue(r Request) (Leaf, error) {
	key, err := NewKey()
	if err != nil {
		return Leaf{}, err
	}
	certificate, err := a.Sign(r, key.Public())
	return Leaf{certificate, key}, err
}

// SelfSigned returns a certificate that is nothing but a carrier of a new key.
func SelfSigned(r Request) (Leaf, error) {
	key, err := NewKey()
	if err != nil {
		return Leaf{}, err
	}
	certificate, err := create(r.template(), r.template(), key.Public(), key)
	return Leaf{certificate, key}, err
}

// Pool returns the trusted roots.
func (a *Authority) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	for _, c := range a.Trusted {
		pool.AddCert(c)
	}
	return pool
}

// Bundle returns the trusted roots in PEM.
func (a *Authority) Bundle() []byte { return CertificatesPEM(a.Trusted...) }

// Check reports whether the authority signed the leaf, it is valid now, and its key is its own.
func (a *Authority) Check(l Leaf) error {
	name := l.Certificate.Subject.CommonName
	if !l.Key.PublicKey.Equal(l.Certificate.PublicKey) {
		return fmt.Errorf("the key does not belong to the certificate of %s", name)
	}
	return a.Vouch(l.Certificate)
}

// Vouch reports whether the authority signed the certificate, and it is valid now.
func (a *Authority) Vouch(c *x509.Certificate) error {
	if _, err := c.Verify(x509.VerifyOptions{Roots: a.Pool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}); err != nil {
		return fmt.Errorf("the authority %q does not vouch for %s: %w", a.Certificate.Subject.CommonName, c.Subject.CommonName, err)
	}
	return nil
}

// A Leaf is a certificate with its key.
type Leaf struct {
	Certificate *x509.Certificate
	Key         *ecdsa.PrivateKey
}

// TLS returns the leaf as crypto/tls takes it.
func (l Leaf) TLS() tls.Certificate {
	return tls.Certificate{Certificate: [][]byte{l.Certificate.Raw}, PrivateKey: l.Key, Leaf: l.Certificate}
}

// PEM returns the certificate and the key together. Kept in one file, they are
// replaced in one step, and no reader ever sees halves that do not match.
func (l Leaf) PEM() ([]byte, error) {
	key, err := KeyPEM(l.Key)
	return append(CertificatesPEM(l.Certificate), key...), err
}

// ParseLeaf is the inverse of [Leaf.PEM].
func ParseLeaf(data []byte) (Leaf, error) {
	pair, err := tls.X509KeyPair(data, data)
	if err != nil {
		return Leaf{}, err
	}
	key, ok := pair.PrivateKey.(*ecdsa.PrivateKey)
	if !ok {
		return Leaf{}, errors.New("the key is not an ECDSA key")
	}
	return Leaf{pair.Leaf, key}, nil
}

// CertificatesPEM encodes certificates.
func CertificatesPEM(certificates ...*x509.Certificate) (out []byte) {
	for _, c := range certificates {
		out = append(out, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})...)
	}
	return out
}

// KeyPEM encodes a private key, in PKCS #8.
func KeyPEM(key crypto.Signer) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}
