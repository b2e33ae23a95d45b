package kubeclient

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/services/cluster/membership"
)

// fakeAPIServer lists the Secrets a, b and c on two pages. It answers any other request with the status that statuses
// has for the object, and sends the request to the channel.
func fakeAPIServer(t *testing.T, statuses map[string]int) (*Client, chan string) {
	const item = `{"metadata": {"namespace": "shop", "name": %q}}`
	requests := make(chan string, 10)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadata") {
			t.Errorf("%s %s asks for more than metadata", r.Method, r.URL)
		}
		switch name := filepath.Base(r.URL.Path); {
		case r.Method != http.MethodGet:
			requests <- r.Method + " " + name
			w.WriteHeader(cmp.Or(statuses[name], http.StatusOK))
		case r.URL.Query().Get("continue") == "p+2":
			fmt.Fprintf(w, `{"items": [`+item+`]}`, "c")
		default:
			fmt.Fprintf(w, `{"metadata": {"continue": "p+2"}, "items": [`+item+`,`+item+`]}`, "a", "b")
		}
	}))
	t.Cleanup(server.Close)
	return &Client{baseURL: server.URL, client: server.Client()}, requests
}

func TestEverySecretIsRewrittenUntilOneFails(t *testing.T) {
	for _, c := range []struct {
		statusOfB int
		want      string
		fails     bool
	}{
		{http.StatusOK, "PATCH a;PATCH b;PATCH c;", false},
		{http.StatusNotFound, "PATCH a;PATCH b;PATCH c;", false},
		{http.StatusForbidden, "PATCH a;PATCH b;", true},
	} {
		api, requests := fakeAPIServer(t, map[string]int{"b": c.statusOfB})
		err := api.RewriteSecrets(t.Context())
		got := ""
		for len(requests) > 0 {
			got += <-requests + ";"
		}
		if got != c.want || (err != nil) != c.fails {
			t.Errorf("with the status %d, the requests are %s, and the error is %v", c.statusOfB, got, err)
		}
	}
}

func TestDeletingWhatIsGoneSucceeds(t *testing.T) {
	api, _ := fakeAPIServer(t, map[string]int{"gone": http.StatusNotFound, "busy": http.StatusConflict})
	if err := api.Delete(t.Context(), "/api/v1/nodes/gone"); err != nil {
		t.Error(err)
	}
	if err := api.Delete(t.Context(), "/api/v1/nodes/busy"); err == nil {
		t.Error("a conflict counts as a success")
	}
}

func TestThereIsNoClientWithoutAnActiveController(t *testing.T) {
	if _, err := New(nil, "user", membership.View{}); err == nil {
		t.Error("there is a client")
	}
}
