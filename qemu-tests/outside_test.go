//go:build qemu

package qemutests

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/network/splice"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/graph/graphtest"
	"github.com/keelson-os/keelson/services/pki"
)

// This file has the servers that a configuration can name, each on a port of the gateway.

func must[T any](t *testing.T) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// secured returns a listener with TLS, and its authority in PEM.
func (n *node) secured(t *testing.T, port int, host string) (net.Listener, string) {
	authority := must[*pki.Authority](t)(pki.NewAuthority("test"))
	leaf := must[pki.Leaf](t)(authority.Issue(pki.Request{Name: host, Hosts: []string{host}}))
	return tls.NewListener(rig.Listen(t, n.Home, port), &tls.Config{Certificates: []tls.Certificate{leaf.TLS()}}), string(authority.Bundle())
}

// guarded lets through only requests whose header has that user and password.
func guarded(header, login string, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(header) == "Basic "+base64.StdEncoding.EncodeToString([]byte(login)) {
			next.ServeHTTP(w, r)
		} else {
			http.Error(w, "who are you?", http.StatusUnauthorized)
		}
	}
}

// A collector keeps what it is sent.
type collector struct {
	mu       sync.Mutex
	received bytes.Buffer
}

func (c *collector) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.received.Write(data)
}

func (c *collector) ServeHTTP(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(c, r.Body) }

func (c *collector) serve(listener net.Listener) {
	for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
		go func() { _, _ = io.Copy(c, conn); conn.Close() }()
	}
}

func (c *collector) await(t *testing.T, want string) {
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

const issuer = "https://id.keelson.test:8443"

// serveOIDC returns the provider's authority, and a token for ada in the group staff.
func (n *node) serveOIDC(t *testing.T) (authority, token string) {
	key, text := must[*ecdsa.PrivateKey](t)(pki.NewKey()), base64.RawURLEncoding.EncodeToString
	point := must[[]byte](t)(key.PublicKey.Bytes())
	listener, authority := n.secured(t, 8443, "id.keelson.test")
	rig.Handle(t, listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { // one answer serves as both documents
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"issuer": %q, "jwks_uri": "%[1]s/keys", "keys": [{"kty": "EC", "crv": "P-256", "x": %q, "y": %q}]}`, issuer, text(point[1:33]), text(point[33:]))
	}))
	token = text([]byte(`{"alg": "ES256"}`)) + "." + text(fmt.Appendf(nil, `{"iss": %q, "aud": "lab", "sub": "ada", "teams": ["staff"], "exp": %d}`, issuer, time.Now().Add(time.Hour).Unix()))
	digest := sha256.Sum256([]byte(token))
	r, s, err := ecdsa.Sign(rand.Reader, key, digest[:])
	if err != nil {
		t.Fatal(err)
	}
	return authority, token + "." + text(append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...))
}

// expose returns a loopback address that leads to one on the LAN.
func (n *node) expose(t *testing.T, address string) string {
	listener, dial := must[net.Listener](t)(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")), n.Dialer(t, address)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for near, err := listener.Accept(); !errors.Is(err, net.ErrClosed); near, err = listener.Accept() {
			if far, failure := dial(t.Context()); errors.Join(err, failure) == nil {
				go splice.Join(near, far)
			}
		}
	}()
	return listener.Addr().String()
}

// leadTo makes a port of the gateway lead to a loopback address.
func (n *node) leadTo(t *testing.T, port int, address string) {
	go func(listener net.Listener) {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := new(net.Dialer).DialContext(t.Context(), "tcp", address); err == nil {
				go splice.Join(near, far)
			}
		}
	}(rig.Listen(t, n.Home, port))
}
