package pki

import (
	"bytes"
	"crypto/elliptic"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

const (
	// maxChain is how many certificates follow a server's own.
	maxChain = 10
	// MinLifeLeft is what an operator's intermediate must have. With less, nodes warn.
	MinLifeLeft = 30 * 24 * time.Hour
)

// Intermediate reads a CA that the operator's own has signed: its certificate, those above it, and its key, in PEM.
func Intermediate(text []byte) (*CA, error) {
	parsed, err := ParseCertificate(text)
	if err != nil {
		return nil, fmt.Errorf("it must hold an ECDSA P-256 key, that key's certificate, "+
			"and then those above it, in PEM: %w", err)
	}
	if err := checkIntermediate(parsed); err != nil {
		return nil, err
	}
	// It alone is trusted: what else the operator's root CA has signed means nothing here.
	a := &CA{
		Certificate: parsed.Certificate,
		Key:         parsed.Key,
		Trusted:     []*x509.Certificate{parsed.Certificate},
		Chain:       append([]*x509.Certificate{parsed.Certificate}, parsed.Chain...),
	}
	for i, above := range parsed.Chain {
		if err := a.Chain[i].CheckSignatureFrom(above); err != nil {
			return nil, fmt.Errorf("%q did not sign the certificate before it: %w", above.Subject.CommonName, err)
		}
	}
	return a, a.trySigning()
}

func checkIntermediate(parsed Certificate) error {
	c := parsed.Certificate
	switch {
	case parsed.Key.Curve != elliptic.P256():
		return errors.New("its key is not on the curve P-256")
	case !c.IsCA || c.KeyUsage&x509.KeyUsageCertSign == 0:
		return errors.New("its first certificate may not sign others")
	case time.Until(c.NotAfter) < MinLifeLeft || time.Until(c.NotBefore) > 0:
		return fmt.Errorf("it is valid from %s to %s, and must be so now and for 30 days more",
			c.NotBefore.Format(time.RFC3339), c.NotAfter.Format(time.RFC3339))
	case len(parsed.Chain) > maxChain/2:
		return fmt.Errorf("it has more than %d certificates above it", maxChain/2)
	case len(c.PermittedDNSDomains)+len(c.ExcludedDNSDomains)+len(c.PermittedIPRanges)+len(c.ExcludedIPRanges) > 0:
		return errors.New("it has name constraints, which a later node or address could break")
	}
	return nil
}

// trySigning checks that what the CA signs is valid for both servers and clients.
func (a *CA) trySigning() error {
	probe, err := a.Issue(Request{Name: "probe", Hosts: []string{"probe"}, Client: true})
	if err != nil {
		return err
	}
	for _, use := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		options := x509.VerifyOptions{Roots: a.Pool(), KeyUsages: []x509.ExtKeyUsage{use}}
		if _, err := probe.Certificate.Verify(options); err != nil {
			return err
		}
	}
	return nil
}

// Anchors returns what a client is to trust: the bundle, and the operator's root CA, since OpenSSL accepts only a chain
// that ends in a self-signed certificate.
func (a *CA) Anchors() []byte {
	anchors := slices.Clone(a.Trusted)
	for _, c := range a.Chain {
		if bytes.Equal(c.RawIssuer, c.RawSubject) && !slices.ContainsFunc(anchors, c.Equal) {
			anchors = append([]*x509.Certificate{c}, anchors...)
		}
	}
	return CertificatesPEM(anchors...)
}

// bridge returns the chain for next's servers. In it a vouches for next, so a client that knows only a still connects.
// Nothing vouches the other way.
func (a *CA) bridge(next *CA) ([]*x509.Certificate, error) {
	template := Request{}.template()
	template.RawSubject, template.SubjectKeyId = next.Certificate.RawSubject, next.Certificate.SubjectKeyId
	template.IsCA, template.KeyUsage = true, x509.KeyUsageCertSign|x509.KeyUsageDigitalSignature
	bridge, err := create(template, a.Certificate, next.Key.Public(), a.Key)
	// Earlier bridges never expire, unlike the operator's certificates.
	older := slices.DeleteFunc(slices.Clone(a.Chain), func(c *x509.Certificate) bool {
		return !c.NotAfter.Equal(template.NotAfter)
	})
	chain := slices.Concat(next.Chain, []*x509.Certificate{bridge}, older)
	return chain[:min(len(chain), maxChain)], err
}

// Introduce returns s, in which each successor is trusted beside the CA of its name.
func (s Set) Introduce(keys Keyring, successors PKI) (Set, error) {
	out := maps.Clone(s)
	for name, next := range successors {
		old, err := keys.open(name, s[name])
		if err != nil {
			return nil, err
		}
		if old.Key.Equal(next.Key) {
			return nil, fmt.Errorf("the %s CA has that key already", name)
		}
		successor := &CA{
			Certificate: next.Certificate,
			Key:         next.Key,
			Trusted:     []*x509.Certificate{old.Certificate, next.Certificate},
		}
		if name == Node || name == Kubernetes { // the others have no clients outside
			if successor.Chain, err = old.bridge(next); err != nil {
				return nil, err
			}
		}
		sealed, err := keys.seal(name, successor)
		if err != nil {
			return nil, err
		}
		both := s[name]
		both.Trusted, both.Next = [][]byte{next.Certificate.Raw, old.Certificate.Raw}, &sealed
		if name == ServiceAccount {
			if both, err = both.TrustingRSA(keys); err != nil {
				return nil, err
			}
		}
		out[name] = both
		if time.Now().After(old.Certificate.NotAfter) { // nothing works until it is replaced
			out[name] = sealed
		}
	}
	return out, nil
}

// Switch returns s, in which each successor signs.
func (s Set) Switch() Set {
	out := maps.Clone(s)
	for name, sealed := range s {
		if sealed.Next != nil {
			next := *sealed.Next
			next.RS256 = sealed.RS256
			out[name] = next
		}
	}
	return out
}

// Drop returns s, in which only the CAs that sign are trusted, and all is sealed by the first of keys.
func (s Set) Drop(keys Keyring) (Set, error) {
	opened, err := s.Open(keys)
	if err != nil {
		return nil, err
	}
	out := Set{}
	for name, a := range opened {
		forRSA, err := rsaCertificates(name, a)
		if err != nil {
			return nil, err
		}
		a.Trusted = slices.Concat(forRSA, []*x509.Certificate{a.Certificate})
		sealed, err := keys.seal(name, a)
		if err != nil {
			return nil, err
		}
		sealed.RS256 = s[name].RS256
		out[name] = sealed
	}
	return out, nil
}

// Succeeds reports whether each CA in a bundle is one that a trusts, or has a bridge in chain that leads to one.
func (a *CA) Succeeds(bundle []byte, chain []*x509.Certificate) bool {
	offered, err := Trust(bundle)
	if err != nil {
		return false
	}
	options := x509.VerifyOptions{
		Roots:         a.Pool(),
		Intermediates: (&CA{Trusted: chain}).Pool(),
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	}
	candidates := slices.Concat(a.Trusted, chain)
	for _, ca := range offered.Trusted {
		vouchesForIt := func(c *x509.Certificate) bool {
			_, err := c.Verify(options)
			return err == nil && c.IsCA && sameSubjectAndKey(c, ca)
		}
		if !slices.ContainsFunc(candidates, vouchesForIt) {
			return false
		}
	}
	return true
}

func sameSubjectAndKey(a, b *x509.Certificate) bool {
	return bytes.Equal(a.RawSubject, b.RawSubject) && bytes.Equal(a.RawSubjectPublicKeyInfo, b.RawSubjectPublicKeyInfo)
}
