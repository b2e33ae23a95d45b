package apiserver

import (
	"bufio"
	"context"
	"net"
	"net/http"

	"k8s.io/apiserver/pkg/endpoints/responsewriter"

	"github.com/keelson-os/keelson/kubernetes/certcheck"
)

// A revocationFilter refuses revoked certificates before upstream sees them, and ends their open requests.
type revocationFilter struct {
	certcheck.Checker
	next http.Handler
}

func (f *revocationFilter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	valid, err := f.Check(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusUnauthorized)
		return
	}
	if valid == nil {
		f.next.ServeHTTP(w, r)
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(valid, cancel)()
	if inner, ok := w.(hijackable); ok {
		w = upgradable{inner, ctx}
	}
	f.next.ServeHTTP(w, r.WithContext(ctx))
}

type hijackable interface {
	http.ResponseWriter
	http.Hijacker
	responsewriter.CloseNotifierFlusher
}

// An upgradable closes a hijacked connection when its request ends. An exec, an attach and a forwarded port ignore
// their context.
type upgradable struct {
	hijackable
	request context.Context
}

func (u upgradable) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := u.hijackable.Hijack()
	if err == nil {
		context.AfterFunc(u.request, func() { conn.Close() })
	}
	return conn, buffers, err
}
