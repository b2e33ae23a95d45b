package pki

import (
	"crypto/hkdf"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"sync"
	"time"
)

// Service-account tokens are signed with RS256, the only algorithm that every cloud's federation takes. The RSA key is
// not stored: it is derived from the service-account CA's key. So every backup holds it, even one that the first
// release made, and it is replaced when that key is.
//
// The CA signs a certificate for the RSA key, and lists it first among those that it trusts. The first release knows
// nothing of RSA, but accepts tokens from every key in that list.

const (
	rsaPrimeBytes = 128
	rsaExponent   = 65537
	// maxCandidates bounds the search. One candidate in 355 is prime.
	maxCandidates = 1 << 16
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
	exponent := big.NewInt(rsaExponent)
	small := sync.OnceValue(productOfSmallPrimes)
	fits := func(p *big.Int) bool {
		// The test of Baillie and PSW is enough for numbers that nobody has chosen.
		return new(big.Int).Mod(p, exponent).Int64() != 1 &&
			new(big.Int).GCD(nil, nil, small(), p).BitLen() == 1 && p.ProbablyPrime(0)
	}
	if known := a.rsaCertificate(); known != nil { // A division finds the same primes hundreds of times faster.
		modulus := known.PublicKey.(*rsa.PublicKey).N
		fits = func(p *big.Int) bool { return new(big.Int).Mod(modulus, p).Sign() == 0 }
	}
	p, q, err := findPrimes(secret, fits)
	if err != nil {
		return nil, fmt.Errorf("derive the RSA key for tokens: %w", err)
	}
	one := big.NewInt(1)
	totient := new(big.Int).Mul(new(big.Int).Sub(p, one), new(big.Int).Sub(q, one))
	key := &rsa.PrivateKey{
		PublicKey: rsa.PublicKey{N: new(big.Int).Mul(p, q), E: rsaExponent},
		D:         new(big.Int).ModInverse(exponent, totient),
		Primes:    []*big.Int{p, q},
	}
	key.Precompute()
	return key, key.Validate()
}

// productOfSmallPrimes serves to rule out most candidates at a small part of the cost of testing them.
func productOfSmallPrimes() *big.Int {
	const limit = 1 << 12
	var composite [limit]bool
	product := big.NewInt(1)
	for n := int64(3); n < limit; n += 2 {
		if composite[n] {
			continue
		}
		product.Mul(product, big.NewInt(n))
		for multiple := n * n; multiple < limit; multiple += n {
			composite[multiple] = true
		}
	}
	return product
}

// findPrimes returns the first two numbers that fit, from a sequence that only the secret decides. Package rsa makes
// sure that its own search cannot be repeated.
func findPrimes(secret []byte, fits func(*big.Int) bool) (p, q *big.Int, err error) {
	for i := range maxCandidates {
		bytes, err := hkdf.Key(sha256.New, secret, nil, fmt.Sprint("keelson token key ", i), rsaPrimeBytes)
		if err != nil {
			return nil, nil, err
		}
		bytes[0] |= 0xc0 // so that the product has all 2048 bits
		bytes[rsaPrimeBytes-1] |= 1
		candidate := new(big.Int).SetBytes(bytes)
		switch {
		case !fits(candidate):
		case p == nil:
			p = candidate
		default:
			return p, candidate, nil
		}
	}
	return nil, nil, errors.New("its certificate is for another key")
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
			key, err := a.RSAKey()
			if err != nil {
				return nil, err
			}
			if certificate, err = a.Sign(Request{Name: "keelson RS256 tokens"}, key.Public()); err != nil {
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
