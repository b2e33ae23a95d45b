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

func call(ctx context.Context, through http.RoundTripper) (*http.Response, error) {
	request, err := http.NewRequestWithContext(
		ctx,
		http.MethodPost,
		"https://alias:6443/path?a=b",
		strings.NewReader("body"),
	)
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
	if got, err := fetch(
		context.WithValue(t.Context(), userKey{}, "admin"),
		s.Replace(nil),
	); got != "201 /path?a=b body <nil> 0" {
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
		closed, err1 := call(context.Background(), s.Replace(nil))
		cancelled, err2 := call(ctx, s.Replace(nil)) //nolint:bodyclose // cancelling alone must do
		if err := errors.Join(err1, err2); err != nil {
			t.Fatal(err)
		}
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
		path := filepath.Join(t.TempDir(), "leaf.pem")
		s := opened(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, "%s", r.TLS.PeerCertificates[0].Subject.CommonName)
		})
		through := (&provider{server: s, path: path}).WrapTransport(nil)
		for _, name := range []string{"first", "renewed", "stolen"} {
			leaf, err1 := pki.SelfSigned(pki.Request{Name: name})
			other, err2 := pki.NewKey()
			if name == "stolen" {
				leaf.Key = other
			}
			encoded, err3 := leaf.PEM()
			if err := errors.Join(err1, err2, err3); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(path, encoded, 0o600); err != nil {
				t.Fatal(err)
			}
			time.Sleep(2 * rereadAfter)
			if got, err := fetch(t.Context(), through); (got == "200 "+name) == (name == "stolen") {
				t.Errorf("%s: got %q: %v", name, got, err)
			}
		}
	})
}
