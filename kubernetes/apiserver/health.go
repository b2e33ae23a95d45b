package apiserver

import (
	"net/http"

	"golang.org/x/time/rate"
)

// healthRate is how many checks a second are answered to all strangers together, with twice that in a burst.
const healthRate = 50

// openHealth asks for a stranger, and tells it the status and no more. Upstream's own way to open paths cannot be had with its OIDC flags.
func openHealth(next http.Handler, ownToken string) http.HandlerFunc {
	limiter := rate.NewLimiter(healthRate, 2*healthRate)
	return func(w http.ResponseWriter, r *http.Request) {
		stranger := r.Header.Get("Authorization") == "" && (r.TLS == nil || len(r.TLS.PeerCertificates) == 0)
		if !stranger || r.URL.Path != "/readyz" && r.URL.Path != "/livez" ||
			r.Method != http.MethodGet && r.Method != http.MethodHead {
			next.ServeHTTP(w, r)
			return
		}
		answer := &verdict{header: http.Header{}, code: http.StatusTooManyRequests}
		if own, err := http.NewRequestWithContext(
			r.Context(),
			http.MethodGet,
			r.URL.Path,
			http.NoBody,
		); err == nil &&
			limiter.Allow() {
			own.RequestURI, own.RemoteAddr, answer.code = r.URL.Path, r.RemoteAddr, http.StatusOK
			own.Header.Set("Authorization", "Bearer "+ownToken)
			next.ServeHTTP(answer, own)
		}
		if answer.code != http.StatusOK {
			http.Error(w, http.StatusText(answer.code), answer.code)
			return
		}
		_, _ = w.Write([]byte("ok")) // the caller may have gone
	}
}

// A verdict keeps only a response's status.
type verdict struct {
	header http.Header
	code   int
}

func (v *verdict) Header() http.Header            { return v.header }
func (v *verdict) WriteHeader(code int)           { v.code = code }
func (v *verdict) Write(data []byte) (int, error) { return len(data), nil }
