package rig

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/pki"
)

// This file has the servers that a configuration can name, each on a port of the gateway.

// ListenTLS opens a port of the gateway with a certificate for host, and returns its CA in PEM.
func (c Cluster) ListenTLS(t testing.TB, port int, host string) (net.Listener, string) {
	t.Helper()
	ca, err := pki.NewCA("test")
	check(t, err)
	certificate, err := ca.Issue(pki.Request{Name: host, Hosts: []string{host}})
	check(t, err)
	config := &tls.Config{Certificates: []tls.Certificate{certificate.TLS()}}
	return tls.NewListener(Listen(t, c.Home, port), config), string(ca.Bundle())
}

// Guarded lets through only requests whose header has that login, given as "user:password".
func Guarded(header, login string, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(header) != "Basic "+base64.StdEncoding.EncodeToString([]byte(login)) {
			http.Error(w, "who are you?", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	}
}

// A Collector keeps what it is sent, over plain connections or as the bodies of requests.
type Collector struct {
	mu       sync.Mutex
	received bytes.Buffer
}

func (c *Collector) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.received.Write(data)
}

func (c *Collector) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(c, r.Body) // a sender may hang up
}

// Serve reads every connection, until the listener is closed.
func (c *Collector) Serve(listener net.Listener) {
	for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
		go func() {
			defer conn.Close()
			_, _ = io.Copy(c, conn) // a sender may hang up
		}()
	}
}

// Await waits until want has been received.
func (c *Collector) Await(t testing.TB, want string) {
	t.Helper()
	graphtest.Eventually(t, 2*time.Minute, func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !strings.Contains(c.received.String(), want) {
			return fmt.Errorf("no %q among %d bytes", want, c.received.Len())
		}
		return nil
	})
}

// Issuer is the URL of the provider that [Cluster.ServeOIDC] runs.
const Issuer = "https://id.keelson.test:8443"

// ServeOIDC returns the provider's CA, and a token of the client "lab" for ada, whose "teams" are staff.
func (c Cluster) ServeOIDC(t testing.TB) (ca, token string) {
	t.Helper()
	encode := base64.RawURLEncoding.EncodeToString
	key, err := pki.NewKey()
	check(t, err)
	point, err := key.PublicKey.Bytes()
	check(t, err)
	// One answer serves as both documents.
	document := fmt.Sprintf(`{"issuer": %q, "jwks_uri": "%[1]s/keys",
		"keys": [{"kty": "EC", "crv": "P-256", "x": %q, "y": %q}]}`, Issuer, encode(point[1:33]), encode(point[33:]))
	listener, ca := c.ListenTLS(t, 8443, "id.keelson.test")
	Handle(t, listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintln(w, document)
	}))

	claims := fmt.Appendf(nil, `{"iss": %q, "aud": "lab", "sub": "ada", "teams": ["staff"], "exp": %d}`,
		Issuer, time.Now().Add(time.Hour).Unix())
	token = encode([]byte(`{"alg": "ES256"}`)) + "." + encode(claims)
	digest := sha256.Sum256([]byte(token))
	r, s, err := ecdsa.Sign(rand.Reader, key, digest[:])
	check(t, err)
	return ca, token + "." + encode(append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...))
}

// Expose returns a loopback address that leads to an address and port on the LAN.
func (c Cluster) Expose(t testing.TB, address string) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	go Forward(t.Context(), listener, c.Dialer(t, address))
	return listener.Addr().String()
}

// ForwardTo makes a port of the gateway lead to a loopback address.
func (c Cluster) ForwardTo(t testing.TB, port int, address string) {
	t.Helper()
	go Forward(t.Context(), Listen(t, c.Home, port), func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	})
}
