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

// Intermediate reads an authority that the operator's own has signed: its certificate, those above it, and its key, in PEM.
func Intermediate(text []byte) (*CA, error) {
	l, err := ParseCertificate(text)
	if err != nil {
		return nil, fmt.Errorf(
			"it must hold an ECDSA P-256 key, that key's certificate, and then those above it, in PEM: %w",
			err,
		)
	}
	c := l.Certificate
	switch {
	case l.Key.Curve != elliptic.P256():
		return nil, errors.New("its key is not on the curve P-256")
	case !c.IsCA || c.KeyUsage&x509.KeyUsageCertSign == 0:
		return nil, errors.New("its first certificate may not sign others")
	case time.Until(c.NotAfter) < MinLifeLeft || time.Until(c.NotBefore) > 0:
		return nil, fmt.Errorf(
			"it is valid from %s to %s, and must be so now and for 30 days more",
			c.NotBefore.Format(time.RFC3339),
			c.NotAfter.Format(time.RFC3339),
		)
	case len(l.Chain) > maxChain/2:
		return nil, fmt.Errorf("it has more than %d certificates above it", maxChain/2)
	case len(c.PermittedDNSDomains)+len(c.ExcludedDNSDomains)+len(c.PermittedIPRanges)+len(c.ExcludedIPRanges) > 0:
		return nil, errors.New("it has name constraints, which a later node or address could break")
	}
	// It alone is trusted: what else the operator's root has signed means nothing here.
	a := &CA{
		Certificate: c,
		Key:         l.Key,
		Trusted:     []*x509.Certificate{c},
		Chain:       append([]*x509.Certificate{c}, l.Chain...),
	}
	for i, above := range l.Chain {
		if err := a.Chain[i].CheckSignatureFrom(above); err != nil {
			return nil, fmt.Errorf("%q did not sign the certificate before it: %w", above.Subject.CommonName, err)
		}
	}
	probe, err := a.Issue(Request{Name: "probe", Hosts: []string{"probe"}, Client: true})
	for _, use := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		if err == nil {
			_, err = probe.Certificate.Verify(x509.VerifyOptions{Roots: a.Pool(), KeyUsages: []x509.ExtKeyUsage{use}})
		}
	}
	return a, err
}

// Anchors returns what a client is to trust: the bundle, and the operator's root, since OpenSSL ends a chain at nothing less.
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
	older := slices.DeleteFunc(
		slices.Clone(a.Chain),
		func(c *x509.Certificate) bool { return !c.NotAfter.Equal(template.NotAfter) },
	)
	chain := slices.Concat(next.Chain, []*x509.Certificate{bridge}, older)
	return chain[:min(len(chain), maxChain)], err
}

// Introduce returns s, in which each successor is trusted beside the authority of its name.
func (s Set) Introduce(keys Keyring, successors PKI) (Set, error) {
	out := maps.Clone(s)
	for name, next := range successors {
		old, err := keys.open(name, s[name])
		if err != nil {
			return nil, err
		}
		if old.Key.Equal(next.Key) {
			return nil, fmt.Errorf("the %s authority has that key already", name)
		}
		heir := &CA{
			Certificate: next.Certificate,
			Key:         next.Key,
			Trusted:     []*x509.Certificate{old.Certificate, next.Certificate},
		}
		if name == Node || name == Kubernetes { // the others have no clients outside
			if heir.Chain, err = old.bridge(next); err != nil {
				return nil, err
			}
		}
		sealed, err := keys.seal(name, heir)
		if err != nil {
			return nil, err
		}
		both := s[name]
		both.Trusted, both.Next = [][]byte{next.Certificate.Raw, old.Certificate.Raw}, &sealed
		if out[name] = both; time.Now().After(old.Certificate.NotAfter) { // nothing works until it is replaced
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
			out[name] = *sealed.Next
		}
	}
	return out
}

// Drop returns s, in which only those that sign are trusted, and all is sealed by the first of keys.
func (s Set) Drop(keys Keyring) (Set, error) {
	opened, err := s.Open(keys)
	if err != nil {
		return nil, err
	}
	out := Set{}
	for name, a := range opened {
		a.Trusted = []*x509.Certificate{a.Certificate}
		if out[name], err = keys.seal(name, a); err != nil {
			return nil, err
		}
	}
	return out, nil
}

// Succeeds reports whether each root in a bundle is one that a trusts, or has a bridge in chain that leads to one.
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
	return !slices.ContainsFunc(offered.Trusted, func(root *x509.Certificate) bool {
		return !slices.ContainsFunc(slices.Concat(a.Trusted, chain), func(c *x509.Certificate) bool {
			_, err := c.Verify(options)
			return err == nil && c.IsCA && bytes.Equal(c.RawSubjectPublicKeyInfo, root.RawSubjectPublicKeyInfo) &&
				bytes.Equal(c.RawSubject, root.RawSubject)
		})
	})
}
