// Package pkitest makes what an operator's own authority would.
package pkitest

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/pki"
)

// Intermediate returns the PEM of one that root has signed, for so many days.
func Intermediate(t testing.TB, root *pki.CA, days int) []byte {
	t.Helper()
	key, err := pki.NewKey()
	if err != nil {
		t.Fatal(err)
	}
	der, err1 := x509.CreateCertificate(
		rand.Reader,
		&x509.Certificate{
			Subject:               pkix.Name{CommonName: "intermediate"},
			NotAfter:              time.Now().AddDate(0, 0, days),
			IsCA:                  true,
			BasicConstraintsValid: true,
			MaxPathLenZero:        true,
			KeyUsage:              x509.KeyUsageCertSign,
		},
		root.Certificate,
		key.Public(),
		root.Key,
	)
	certificate, err2 := x509.ParseCertificate(der)
	if err := errors.Join(err1, err2); err != nil {
		t.Fatal(err)
	}
	text, err := pki.Certificate{Certificate: certificate, Key: key, Chain: root.Trusted}.PEM()
	if err != nil {
		t.Fatal(err)
	}
	return text
}
