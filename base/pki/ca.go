package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"
)

// A CA signs certificates.
type CA struct {
	Certificate *x509.Certificate
	Key         *ecdsa.PrivateKey
	// Trusted ends with Certificate. During a rotation the other CA comes before it.
	Trusted []*x509.Certificate
	// Chain follows a server's certificate. It leads to the operator's own root CA, if there is one, and to the CAs
	// that this one has replaced.
	Chain []*x509.Certificate
}

// NewKey returns a new key of the one kind that Keelson uses for TLS.
func NewKey() (*ecdsa.PrivateKey, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

// NewCA returns a new, self-signed CA.
func NewCA(name string) (*CA, error) {
	key, err := NewKey()
	if err != nil {
		return nil, err
	}
	template := Request{Name: "keelson " + name + " " + strings.ToLower(rand.Text()[:6])}.template()
	template.IsCA, template.KeyUsage = true, x509.KeyUsageCertSign|x509.KeyUsageDigitalSignature
	certificate, err := create(template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	return &CA{Certificate: certificate, Key: key, Trusted: []*x509.Certificate{certificate}}, nil
}

func create(
	template, parent *x509.Certificate, public crypto.PublicKey, signer crypto.Signer,
) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, public, signer)
	if err != nil {
		return nil, fmt.Errorf("sign a certificate for %s: %w", template.Subject.CommonName, err)
	}
	return x509.ParseCertificate(der)
}

// A Request describes a certificate.
type Request struct {
	Name   string
	Groups []string
	// Member, if set, is the ID of the node or the user without whom the certificate is void.
	Member string
	// Hosts are names and addresses. With any, the certificate is a server's.
	Hosts []string
	// Client makes the certificate a client's, whether or not it is also a server's.
	Client bool
	// Lifetime is zero for a certificate that does not depend on the clock. Every certificate is valid from 1970, so
	// that no clock is too far behind for it.
	Lifetime time.Duration
}

func (r Request) template() *x509.Certificate {
	t := &x509.Certificate{
		Subject:               pkix.Name{CommonName: r.Name, Organization: r.Groups},
		NotBefore:             time.Unix(0, 0),
		NotAfter:              time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
	}
	if r.Member != "" {
		t.Subject.OrganizationalUnit = []string{memberPrefix + r.Member}
	}
	if r.Lifetime != 0 {
		t.NotAfter = time.Now().Add(r.Lifetime)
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

// Trust returns a CA that checks certificates against the CAs in a PEM bundle, and cannot sign.
func Trust(bundle []byte) (*CA, error) {
	trusted, err := ParseCertificates(bundle)
	if err != nil {
		return nil, err
	}
	if len(trusted) == 0 {
		return nil, errors.New("the bundle of CAs holds no PEM certificate")
	}
	return &CA{Certificate: trusted[len(trusted)-1], Trusted: trusted}, nil
}

// Sign returns a certificate for somebody else's key.
func (a *CA) Sign(r Request, public crypto.PublicKey) (*x509.Certificate, error) {
	return create(r.template(), a.Certificate, public, a.Key)
}

// Issue returns a certificate with a new key.
func (a *CA) Issue(r Request) (Certificate, error) {
	key, err := NewKey()
	if err != nil {
		return Certificate{}, err
	}
	return a.IssueFor(r, key)
}

// IssueFor returns a certificate for a key of one's own.
func (a *CA) IssueFor(r Request, key *ecdsa.PrivateKey) (Certificate, error) {
	certificate, err := a.Sign(r, key.Public())
	if len(r.Hosts) == 0 {
		return Certificate{Certificate: certificate, Key: key}, err
	}
	return Certificate{certificate, key, a.Chain}, err
}

// SelfSigned returns a certificate that is nothing but a carrier of a new key.
func SelfSigned(r Request) (Certificate, error) {
	key, err := NewKey()
	if err != nil {
		return Certificate{}, err
	}
	certificate, err := create(r.template(), r.template(), key.Public(), key)
	return Certificate{Certificate: certificate, Key: key}, err
}

// Pool returns the trusted CAs.
func (a *CA) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	for _, c := range a.Trusted {
		pool.AddCert(c)
	}
	return pool
}

// Bundle returns the trusted CAs in PEM.
func (a *CA) Bundle() []byte { return CertificatesPEM(a.Trusted...) }

// Check reports whether the CA signed the certificate, it is valid now, and its key is its own.
func (a *CA) Check(c Certificate) error {
	name := c.Certificate.Subject.CommonName
	if !c.Key.PublicKey.Equal(c.Certificate.PublicKey) {
		return fmt.Errorf("the key does not belong to the certificate of %s", name)
	}
	return a.Vouch(c.Certificate)
}

// Vouch reports whether the CA signed the certificate, and it is valid now.
func (a *CA) Vouch(c *x509.Certificate) error {
	options := x509.VerifyOptions{Roots: a.Pool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	if _, err := c.Verify(options); err != nil {
		return fmt.Errorf("the CA %q does not vouch for %s: %w",
			a.Certificate.Subject.CommonName, c.Subject.CommonName, err)
	}
	return nil
}
