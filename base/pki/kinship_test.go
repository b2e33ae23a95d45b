package pki_test

import (
	"crypto/x509"
	"maps"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/base/pki"
)

func TestTheCAsOfOneClusterAreRelatedAcrossRotationsAndRestores(t *testing.T) {
	keys := pki.Keyring{pki.NewClusterKey()}
	set := must(pki.Set{}.With(keys, pki.Kubernetes))
	restored, first := maps.Clone(set), must(set.Open(keys))[pki.Kubernetes]
	all := slices.Concat(
		[]*pki.CA{first},
		rotate(&set, keys, must(pki.NewCA("second"))),
		rotate(&set, keys, must(pki.NewCA("third"))),
		rotate(&restored, keys, must(pki.NewCA("after a restore"))),
	)
	shown := func(a *pki.CA) []*x509.Certificate { return slices.Concat(a.Trusted, a.Chain) }
	stranger := must(pki.NewCA("stranger"))
	for i, a := range all {
		if pki.Related(shown(a), shown(stranger)) {
			t.Errorf("CA %d is related to another cluster's", i)
		}
		for j, b := range all {
			if !pki.Related(shown(a), shown(b)) {
				t.Errorf("CA %d is not related to CA %d", i, j)
			}
		}
	}
}
