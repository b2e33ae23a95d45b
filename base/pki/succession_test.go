package pki_test

import (
	"crypto/x509"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/pkitest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rotate returns the CA at each of the three stages.
func rotate(set *pki.Set, keys pki.Keyring, next *pki.CA) (stages []*pki.CA) {
	first := must(set.Introduce(keys, pki.PKI{pki.Kubernetes: next}))
	*set = must(first.Switch().Drop(keys))
	for _, s := range []pki.Set{first, first.Switch(), *set} {
		stages = append(stages, must(s.Open(keys))[pki.Kubernetes])
	}
	return stages
}

func recognises(client, server *pki.CA) bool {
	certificate := must(server.Issue(pki.Request{Name: "server", Hosts: []string{"server"}}))
	intermediates := (&pki.CA{Trusted: certificate.Chain}).Pool()
	_, err := certificate.Certificate.Verify(x509.VerifyOptions{Roots: client.Pool(), Intermediates: intermediates})
	return err == nil
}

func TestTrustGoesOnlyForwards(t *testing.T) {
	keys := pki.Keyring{pki.NewClusterKey()}
	set := must(pki.Set{}.With(keys, pki.Kubernetes))
	first := must(set.Open(keys))[pki.Kubernetes]
	all := slices.Concat(
		[]*pki.CA{first},
		rotate(&set, keys, must(pki.NewCA("second"))),
		rotate(&set, keys, must(pki.NewCA("third"))),
	)
	for i, a := range all[1:] {
		for _, pair := range [][2]*pki.CA{{a, all[i]}, {all[i], a}} {
			if err := pair[0].Check(must(pair[1].Issue(pki.Request{Name: "client", Client: true}))); err != nil {
				t.Errorf("between the steps %d and %d: %v", i, i+1, err)
			}
		}
	}
	last, stranger := all[len(all)-1], must(pki.NewCA("stranger"))
	if !recognises(first, last) || !first.Succeeds(last.Bundle(), last.Chain) {
		t.Error("a client that has missed two rotations is locked out")
	}
	if recognises(last, first) || last.Succeeds(first.Bundle(), last.Chain) ||
		last.Succeeds(all[3].Bundle(), last.Chain) {
		t.Error("an old CA is still trusted")
	}
	member := must(first.Sign(pki.Request{Name: stranger.Certificate.Subject.CommonName}, stranger.Key.Public()))
	if first.Succeeds(append(first.Bundle(), stranger.Bundle()...), []*x509.Certificate{member, stranger.Certificate}) {
		t.Error("a member's certificate vouched for a CA")
	}
}

func TestAnIntermediateIsChecked(t *testing.T) {
	root, other := must(pki.NewCA("root")), must(pki.NewCA("other"))
	other.Trusted = root.Trusted
	for want, text := range map[string][]byte{
		"30 days more":       pkitest.Intermediate(t, root, 29),
		"must hold an ECDSA": root.Bundle(),
		"did not sign":       pkitest.Intermediate(t, other, 90),
	} {
		if _, err := pki.Intermediate(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, and should have %q", err, want)
		}
	}
}

func TestACAThatHasEndedIsReplacedAtOnce(t *testing.T) {
	keys := pki.Keyring{pki.NewClusterKey()}
	set := must(pki.Set{}.With(keys, pki.Kubernetes))
	ended := must(pki.ParseCertificate(pkitest.Intermediate(t, must(pki.NewCA("root")), -1)))
	rotate(&set, keys, &pki.CA{Certificate: ended.Certificate, Key: ended.Key})
	if first := rotate(&set, keys, must(pki.NewCA("next")))[0]; !recognises(first, first) {
		t.Error("nothing works in the first stage")
	}
}
