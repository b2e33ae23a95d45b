// Package pkitest makes what an operator's own CA would.
package pkitest

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/pki"
)

// Intermediate returns in PEM an intermediate CA that root has signed, and that is valid for so many days.
func Intermediate(t testing.TB, root *pki.CA, days int) []byte {
	t.Helper()
	key, err := pki.NewKey()
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "intermediate"},
		NotAfter:              time.Now().AddDate(0, 0, days),
		IsCA:                  true,
		BasicConstraintsValid: true,
		MaxPathLenZero:        true,
		KeyUsage:              x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, root.Certificate, key.Public(), root.Key)
	if err != nil {
		t.Fatal(err)
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	text, err := pki.Certificate{Certificate: certificate, Key: key, Chain: root.Trusted}.PEM()
	if err != nil {
		t.Fatal(err)
	}
	return text
}
