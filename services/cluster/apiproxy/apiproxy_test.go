package apiproxy_test

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/keelson-os/keelson/services/cluster/apiproxy"
)

func listen(t *testing.T, address string) (net.Listener, netip.AddrPort) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener, netip.MustParseAddrPort(listener.Addr().String())
}

// backend tells each caller the last byte of its address, and then echoes.
func backend(t *testing.T, address string) netip.AddrPort {
	listener, at := listen(t, address)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				if _, err := conn.Write(at.Addr().AsSlice()[3:]); err == nil {
					_, _ = io.Copy(conn, conn) // until it is closed
				}
			}()
		}
	}()
	return at
}

func TestConnectionsAreSpreadAndThoseToAFormerBackendEnd(t *testing.T) {
	first := backend(t, "127.0.77.1:0")
	second := backend(t, netip.AddrPortFrom(first.Addr().Next(), first.Port()).String())
	r := &apiproxy.Proxy{Port: first.Port()}
	listener, front := listen(t, "127.0.0.1:0")
	go r.Serve(t.Context(), listener)
	// The third refuses connections.
	r.SetBackends(t.Context(), []netip.Addr{first.Addr(), second.Addr(), second.Addr().Next()})

	to, b := map[byte]net.Conn{}, make([]byte, 1)
	for range 100 {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", front.String())
		if err == nil {
			t.Cleanup(func() { conn.Close() })
			_, err = conn.Read(b)
		}
		to[b[0]] = conn
		if err != nil || conn.SetDeadline(time.Now().Add(time.Minute)) != nil {
			t.Fatal(err)
		}
	}
	if len(to) != 2 {
		t.Fatalf("connections went to %v", to)
	}
	r.SetBackends(t.Context(), []netip.Addr{second.Addr()})
	if _, err := to[1].Read(b); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the connection to the former backend: %v", err)
	}
	if _, err := to[2].Write(b); err != nil {
		t.Fatalf("the connection to the other: %v", err)
	}
	if _, err := to[2].Read(b); err != nil {
		t.Errorf("the connection to the other: %v", err)
	}
}
