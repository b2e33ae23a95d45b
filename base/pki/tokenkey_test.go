package pki_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/base/pki"
)

// Were it to change, an upgrade would refuse tokens, and so would every cloud that knows the cluster's keys.
func TestTheRSAKeyOfAGivenCANeverChanges(t *testing.T) {
	ca := pki.CA{Key: must(ecdsa.ParseRawPrivateKey(elliptic.P256(), bytes.Repeat([]byte{7}, 32)))}
	key := must(ca.RSAKey())
	const want = "602460388e6472a4743abe128d58bf0d955971cb75fe575a6552ba7e813fe287"
	if got := fmt.Sprintf("%x", sha256.Sum256(key.N.Bytes())); got != want || key.N.BitLen() != 2048 {
		t.Errorf("its modulus has %d bits and the hash %s", key.N.BitLen(), got)
	}
}

func TestTheRSACertificateCarriesTheDerivedKeySealed(t *testing.T) {
	keys := pki.Keyring{pki.NewClusterKey()}
	set := must(pki.Set{}.With(keys, pki.ServiceAccount))
	set[pki.ServiceAccount] = must(set[pki.ServiceAccount].TrustingRSA(keys))
	key := must(set.Open(keys))[pki.ServiceAccount].Key
	ca := must(pki.Trust(must(set.Open(keys))[pki.ServiceAccount].Bundle()))
	ca.Key = key
	if !must(ca.RSAKey()).Equal(must((&pki.CA{Key: key}).RSAKey())) {
		t.Error("the key in the certificate is not the derived one")
	}
	ca.Key = must(pki.NewKey())
	if _, err := ca.RSAKey(); err == nil {
		t.Error("another CA's key opens it, or the key was derived again")
	}
}

func TestARotationReplacesTheRSAKeyInStep(t *testing.T) {
	keys := pki.Keyring{pki.NewClusterKey()}
	set := must(pki.Set{}.With(keys, pki.ServiceAccount))
	since, next := set[pki.ServiceAccount].RS256.Since, must(pki.NewCA("next"))
	first, second := must(must(set.Open(keys))[pki.ServiceAccount].RSAKey()), must(next.RSAKey())
	expect := func(stage string, signs *rsa.PrivateKey, trusted ...*rsa.PrivateKey) {
		t.Helper()
		ca := must(set.Open(keys))[pki.ServiceAccount]
		if !must(ca.RSAKey()).Equal(signs) || !set[pki.ServiceAccount].RS256.Since.Equal(since) {
			t.Errorf("%s: the wrong key signs", stage)
		}
		if len(ca.Trusted) != 2*len(trusted) || !ca.Trusted[len(ca.Trusted)-1].Equal(ca.Certificate) {
			t.Errorf("%s: %d keys are trusted, or the CA's own is not the last", stage, len(ca.Trusted))
		}
		for i, key := range trusted {
			isFor := func(c *x509.Certificate) bool { return key.PublicKey.Equal(c.PublicKey) }
			if !slices.ContainsFunc(ca.Trusted, isFor) {
				t.Errorf("%s: RSA key %d is not trusted", stage, i)
			}
		}
	}
	for range 2 {
		set[pki.ServiceAccount] = must(set[pki.ServiceAccount].TrustingRSA(keys))
		expect("before", first, first)
	}
	set = must(set.Drop(keys))
	expect("after a rotation of something else", first, first)
	set = must(set.Introduce(keys, pki.PKI{pki.ServiceAccount: next}))
	expect("trust-both", first, first, second)
	set = set.Switch()
	expect("issue-new", second, first, second)
	set = must(set.Drop(keys))
	expect("drop-old", second, second)
}
