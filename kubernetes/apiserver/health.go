package apiserver

import (
	"cmp"
	"net/http"
	"sync/atomic"

	"golang.org/x/time/rate"
)

// healthRate is how many checks a second upstream makes for all anonymous clients together. A burst may have twice as
// many. Any more get the last answer: a refusal would let a stranger take every controller out of a load balancer.
const healthRate = 50

// openHealth answers /readyz and /livez for anonymous clients. It asks upstream with the apiserver's own token, and
// passes on nothing but the status. Upstream's own way to open paths cannot be combined with its OIDC flags.
func openHealth(next http.Handler, ownToken string) http.HandlerFunc {
	limiter := rate.NewLimiter(healthRate, 2*healthRate)
	last := map[string]*atomic.Int32{"/readyz": {}, "/livez": {}}
	return func(w http.ResponseWriter, r *http.Request) {
		if !isAnonymousHealthCheck(r) {
			next.ServeHTTP(w, r)
			return
		}
		code := cmp.Or(int(last[r.URL.Path].Load()), http.StatusTooManyRequests)
		if limiter.Allow() {
			code = askAsSelf(next, r, ownToken)
			if r.Context().Err() == nil { // A caller that hangs up can make its own check fail.
				last[r.URL.Path].Store(int32(code))
			}
		}
		if code != http.StatusOK {
			http.Error(w, http.StatusText(code), code)
			return
		}
		_, _ = w.Write([]byte("ok")) // The caller may have gone.
	}
}

func isAnonymousHealthCheck(r *http.Request) bool {
	hasCertificate := r.TLS != nil && len(r.TLS.PeerCertificates) > 0
	anonymous := r.Header.Get("Authorization") == "" && !hasCertificate
	isCheck := r.URL.Path == "/readyz" || r.URL.Path == "/livez"
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	return anonymous && isCheck && reads
}

// askAsSelf returns the status of a request for the same path. The client's headers and query are not passed on.
func askAsSelf(next http.Handler, r *http.Request, token string) int {
	own, err := http.NewRequestWithContext(r.Context(), http.MethodGet, r.URL.Path, http.NoBody)
	if err != nil {
		return http.StatusInternalServerError
	}
	own.RequestURI, own.RemoteAddr = r.URL.Path, r.RemoteAddr
	own.Header.Set("Authorization", "Bearer "+token)
	answer := &statusRecorder{header: http.Header{}, code: http.StatusOK}
	next.ServeHTTP(answer, own)
	return answer.code
}

// A statusRecorder keeps only a response's status.
type statusRecorder struct {
	header http.Header
	code   int
}

func (s *statusRecorder) Header() http.Header            { return s.header }
func (s *statusRecorder) WriteHeader(code int)           { s.code = code }
func (s *statusRecorder) Write(data []byte) (int, error) { return len(data), nil }
