package direct

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/base/pki"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func call(ctx context.Context, through http.RoundTripper) (*http.Response, error) {
	const url = "https://alias:6443/path?a=b"
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader("body"))
	if err != nil {
		return nil, err
	}
	return through.RoundTrip(request)
}

func fetch(ctx context.Context, through http.RoundTripper) (string, error) {
	response, err := call(ctx, through)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(body)), err
}

func opened(handler http.HandlerFunc) *Server {
	s := NewServer()
	s.Open(handler)
	return s
}

type userKey struct{}

func TestARequestArrivesWithNothingOfItsCallers(t *testing.T) {
	s := opened(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, "%s %s %v %d", r.RequestURI, body, r.Context().Value(userKey{}), len(r.TLS.PeerCertificates))
	})
	ctx := context.WithValue(t.Context(), userKey{}, "admin")
	if got, err := fetch(ctx, s.Replace(nil)); got != "201 /path?a=b body <nil> 0" {
		t.Errorf("got %q: %v", got, err)
	}
}

// The bubble fails the test if a handler is left behind.
func TestAStreamEndsWhenItsClientClosesOrCancels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := opened(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, "event")
			<-r.Context().Done()
		})
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		closed, err := call(context.Background(), s.Replace(nil))
		check(t, err)
		cancelled, err := call(ctx, s.Replace(nil)) //nolint:bodyclose // cancelling alone must do
		check(t, err)
		closed.Body.Close()
		time.AfterFunc(time.Second, cancel)
		if body, err := io.ReadAll(cancelled.Body); string(body) != "event" || !errors.Is(err, context.Canceled) {
			t.Errorf("read %q: %v", body, err)
		}
	})
}

func TestABrokenOffResponseIsAnError(t *testing.T) {
	for _, written := range []string{"", "half"} {
		s := opened(func(w http.ResponseWriter, _ *http.Request) {
			if written != "" {
				fmt.Fprintf(w, "%s", written)
			}
			panic(http.ErrAbortHandler)
		})
		if got, err := fetch(t.Context(), s.Replace(nil)); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("after %q came %q: %v", written, got, err)
		}
	}
}

func TestARenewedCertificateIsPresentedOnlyWithItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "client.pem")
		s := opened(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, "%s", r.TLS.PeerCertificates[0].Subject.CommonName)
		})
		through := (&provider{server: s, path: path}).WrapTransport(nil)
		for _, name := range []string{"first", "renewed", "stolen"} {
			certificate, err := pki.SelfSigned(pki.Request{Name: name})
			check(t, err)
			if name == "stolen" {
				certificate.Key, err = pki.NewKey()
				check(t, err)
			}
			encoded, err := certificate.PEM()
			check(t, err)
			check(t, os.WriteFile(path, encoded, 0o600))
			time.Sleep(2 * rereadAfter)
			if got, err := fetch(t.Context(), through); (got == "200 "+name) == (name == "stolen") {
				t.Errorf("%s: got %q: %v", name, got, err)
			}
		}
	})
}
