package pki

import (
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"filippo.io/keygen"
)

// Service-account tokens are signed with RS256, the only algorithm that every cloud's federation takes. The RSA key is
// derived from the service-account CA's key, as c2sp.org/det-keygen specifies. So every backup holds it, even one that
// the first release made, and it is replaced when that key is.
//
// The CA signs a certificate for the RSA key, and lists it first among those that it trusts. The first release knows
// nothing of RSA, but accepts tokens from every key in that list.
//
// To derive the key takes a slow machine many seconds, which no later boot is to spend. So the certificate carries it
// in a data URI, sealed by the CA's key. Only somebody who could derive it can open that.

const (
	rsaBits = 2048
	// These keep apart the two uses of the CA's key.
	rsaSeedPurpose = "keelson RS256 seed"
	rsaSealPurpose = "keelson RS256 key"
	// dataPrefix follows the scheme of a data URI.
	dataPrefix = ";base64,"
)

// RS256 records a cluster's move to that algorithm. The first release ignores it.
type RS256 struct {
	// AcceptedBy has the etcd IDs of the controllers that accept the RSA key, even if they are rolled back.
	AcceptedBy []uint64 `json:"acceptedBy,omitempty"`
	// Since is when all of them did, and signing began. It is 1970 for a cluster that never signed with ES256.
	Since time.Time `json:"since,omitzero"`
}

// RSAKey returns the RSA key that belongs to the CA's own. What it returns for a given key must never change.
func (a *CA) RSAKey() (*rsa.PrivateKey, error) {
	secret, err := a.Key.Bytes()
	if err != nil {
		return nil, err
	}
	known := a.rsaCertificate()
	if known == nil || len(known.URIs) == 0 {
		return keygen.RSA(rsaBits, ClusterKey(secret).Digest(rsaSeedPurpose, nil))
	}
	key, err := openRSAKey(secret, known.URIs[0])
	if err != nil {
		return nil, fmt.Errorf("open the RSA key for tokens: %w", err)
	}
	return key, nil
}

func openRSAKey(secret []byte, data *url.URL) (*rsa.PrivateKey, error) {
	content, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(data.Opaque, dataPrefix))
	if err != nil {
		return nil, err
	}
	keys := Keyring{secret}.Derive(rsaSealPurpose)
	der, err := keys.Unseal(rsaSealPurpose, Box{SealedBy: keys[0].ID(), Content: content})
	if err != nil {
		return nil, err
	}
	return x509.ParsePKCS1PrivateKey(der)
}

// newRSACertificate derives the CA's RSA key, and returns a certificate that carries it.
func (a *CA) newRSACertificate() (*x509.Certificate, error) {
	secret, err := a.Key.Bytes()
	if err != nil {
		return nil, err
	}
	key, err := a.RSAKey()
	if err != nil {
		return nil, err
	}
	box, err := Keyring{secret}.Derive(rsaSealPurpose).Seal(rsaSealPurpose, x509.MarshalPKCS1PrivateKey(key))
	if err != nil {
		return nil, err
	}
	template := Request{Name: "keelson RS256 tokens"}.template()
	template.URIs = []*url.URL{{Scheme: "data", Opaque: dataPrefix + base64.StdEncoding.EncodeToString(box.Content)}}
	return create(template, a.Certificate, key.Public(), a.Key)
}

// rsaCertificate returns the certificate of the CA's RSA key, or nil if it has none.
func (a *CA) rsaCertificate() *x509.Certificate {
	for _, c := range a.Trusted {
		if c.PublicKeyAlgorithm == x509.RSA && c.CheckSignatureFrom(a.Certificate) == nil {
			return c
		}
	}
	return nil
}

// rsaCertificates returns one for each CA, and makes any that is missing. Only the service-account CA has them.
func rsaCertificates(name Name, cas ...*CA) (all []*x509.Certificate, err error) {
	if name != ServiceAccount {
		return nil, nil
	}
	for _, a := range cas {
		certificate := a.rsaCertificate()
		if certificate == nil {
			if certificate, err = a.newRSACertificate(); err != nil {
				return nil, err
			}
		}
		all = append(all, certificate)
	}
	return all, nil
}

// TrustingRSA returns the service-account CA s with its RSA key among the trusted ones, and likewise its successor's.
func (s Sealed) TrustingRSA(keys Keyring) (Sealed, error) {
	a, err := keys.open(ServiceAccount, s)
	if err != nil {
		return Sealed{}, err
	}
	cas := []*CA{a}
	if s.Next != nil {
		next, err := keys.open(ServiceAccount, *s.Next)
		if err != nil {
			return Sealed{}, err
		}
		cas = append(cas, next)
	}
	certificates, err := rsaCertificates(ServiceAccount, cas...)
	if err != nil {
		return Sealed{}, err
	}
	s.Trusted = withFirst(certificates, s.Trusted)
	if s.Next != nil {
		next := *s.Next
		next.Trusted = withFirst(certificates, next.Trusted)
		s.Next = &next
	}
	return s, nil
}

// withFirst puts before a list those of the certificates that it lacks.
func withFirst(certificates []*x509.Certificate, list [][]byte) [][]byte {
	missing := slices.DeleteFunc(encode(certificates), func(der []byte) bool {
		return slices.ContainsFunc(list, func(listed []byte) bool { return slices.Equal(der, listed) })
	})
	return append(missing, list...)
}
