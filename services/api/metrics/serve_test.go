package metrics

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestOnlyAScraperWithTheTokenGetsMetrics(t *testing.T) {
	write := func(_ context.Context, out io.Writer) error {
		_, err := io.WriteString(out, "up 1\n")
		return err
	}
	for name, c := range map[string]struct {
		path, authorization string
		restarting          bool
		want                int
	}{
		"the token":              {"/metrics", "Bearer secret", false, http.StatusOK},
		"no token":               {"/metrics", "", false, http.StatusUnauthorized},
		"part of the token":      {"/metrics", "Bearer secre", false, http.StatusUnauthorized},
		"another path":           {"/", "Bearer secret", false, http.StatusNotFound},
		"another path, no token": {"/", "", false, http.StatusUnauthorized},
		"during a restart":       {"/metrics", "Bearer secret", true, http.StatusServiceUnavailable},
	} {
		request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, c.path, nil)
		request.Header.Set("Authorization", c.authorization)
		answer := httptest.NewRecorder()
		handler{
			token:  "secret",
			source: func() (Source, bool) { return write, !c.restarting },
		}.ServeHTTP(
			answer,
			request,
		)
		if answer.Code != c.want || (answer.Body.String() == "up 1\n") != (c.want == http.StatusOK) {
			t.Errorf("%s: the answer is %d %q, want %d", name, answer.Code, answer.Body, c.want)
		}
	}
}
