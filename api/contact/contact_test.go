package contact_test

import (
	"crypto/tls"
	"errors"
	"net/http/httptest"
	"testing"

	"github.com/keelson-os/keelson/api/contact"
)

func TestAProofHoldsForOneConnectionSideSecretAndPayload(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	connect := func() tls.ConnectionState {
		conn, err := (&tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true}}).DialContext(
			t.Context(),
			"tcp",
			server.Listener.Addr().String(),
		)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		return conn.(*tls.Conn).ConnectionState()
	}
	conn, payload := connect(), []byte("authorities")
	proof, err := contact.Prove(conn, contact.Node, "ABCDE-FGHIJ", payload)
	if err != nil {
		t.Fatal(err)
	}
	if err := contact.Verify(conn, contact.Node, "abcde fghij", payload, proof); err != nil {
		t.Fatal(err)
	}
	for name, err := range map[string]error{
		"relayed":         contact.Verify(connect(), contact.Node, "ABCDE-FGHIJ", payload, proof),
		"reflected":       contact.Verify(conn, contact.Caller, "ABCDE-FGHIJ", payload, proof),
		"another secret":  contact.Verify(conn, contact.Node, "ABCDE-FGHIK", payload, proof),
		"another payload": contact.Verify(conn, contact.Node, "ABCDE-FGHIJ", nil, proof),
	} {
		if !errors.Is(err, contact.ErrWrongSecret) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
