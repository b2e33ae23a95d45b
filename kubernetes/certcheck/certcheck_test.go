package certcheck

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"testing"

	"github.com/keelson-os/keelson/base/pki"
)

func requestBy(t *testing.T, member string) *http.Request {
	t.Helper()
	certificate, err := pki.SelfSigned(pki.Request{Name: "client", Member: member})
	if err != nil {
		t.Fatal(err)
	}
	return &http.Request{TLS: &tls.ConnectionState{PeerCertificates: []*x509.Certificate{certificate.TLS().Leaf}}}
}

func TestRevokingAKeyEndsItsRequestsAndNoOthers(t *testing.T) {
	var c Checker
	ann, bob := requestBy(t, "ann"), requestBy(t, "bob")
	if _, err := c.Check(ann); !errors.Is(err, ErrRevoked) {
		t.Errorf("before the members are known: %v", err)
	}
	c.admit([]string{"ann", "bob"})
	annsRequest, annErr := c.Check(ann)
	bobsRequest, bobErr := c.Check(bob)
	if err := errors.Join(annErr, bobErr); err != nil {
		t.Fatal(err)
	}
	c.admit([]string{"bob"})
	if annsRequest.Err() == nil || bobsRequest.Err() != nil {
		t.Errorf("the revoked request has ended with %v, and the other with %v", annsRequest.Err(), bobsRequest.Err())
	}
	if _, err := c.Check(ann); !errors.Is(err, ErrRevoked) {
		t.Errorf("a new request with the revoked key: %v", err)
	}
}

func TestOtherCredentialsAreLeftToUpstream(t *testing.T) {
	for name, r := range map[string]*http.Request{
		"no TLS":                {},
		"a token":               {TLS: &tls.ConnectionState{}},
		"another's certificate": requestBy(t, ""),
	} {
		if valid, err := new(Checker).Check(r); valid != nil || err != nil {
			t.Errorf("%s: got %v, %v", name, valid, err)
		}
	}
}
