package kubeclient

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestANodeIsMissingOnlyIfTheAPIServerSaysSo(t *testing.T) {
	for _, c := range []struct {
		status     int
		body       string
		has, fails bool
	}{
		{status: http.StatusOK, body: `{"metadata": {"name": "w"}}`, has: true},
		{status: http.StatusNotFound, body: `{"reason": "NotFound", "details": {"name": "w", "kind": "nodes"}}`},
		{status: http.StatusNotFound, body: `{"reason": "NotFound", "details": {}}`, fails: true},
		{status: http.StatusNotFound, body: "404 page not found", fails: true},
		{status: http.StatusServiceUnavailable, body: "{}", fails: true},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(c.status)
			fmt.Fprintln(w, c.body)
		}))
		has, err := (&Client{baseURL: server.URL, client: server.Client()}).HasNode(t.Context(), "w")
		server.Close()
		if has != c.has || (err != nil) != c.fails {
			t.Errorf("%d %s: %t, %v", c.status, c.body, has, err)
		}
	}
}

func TestAFailureIsOneLine(t *testing.T) {
	for body, want := range map[string]string{
		"{\n  \"kind\": \"Status\",\n  \"message\": \"nodes is forbidden\"\n}": "nodes is forbidden",
		"no Status,\nbut text": "no Status, but text",
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, body, http.StatusForbidden)
		}))
		_, err := (&Client{baseURL: server.URL, client: server.Client()}).HasNode(t.Context(), "w")
		server.Close()
		if fmt.Sprint(err) != "GET /api/v1/nodes/w: 403 Forbidden: "+want {
			t.Errorf("it says: %v", err)
		}
	}
}
