package apiserver

import (
	"bufio"
	"context"
	"net"
	"net/http"

	"k8s.io/apiserver/pkg/endpoints/responsewriter"

	"github.com/keelson-os/keelson/kubernetes/certcheck"
)

// A gate refuses revoked certificates before upstream sees them, and ends their open requests.
type gate struct {
	certcheck.Checker
	next http.Handler
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	lasts, err := g.Check(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusUnauthorized)
		return
	}
	if lasts == nil {
		g.next.ServeHTTP(w, r)
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(lasts, cancel)()
	if inner, ok := w.(hijackable); ok {
		w = upgradable{inner, ctx}
	}
	g.next.ServeHTTP(w, r.WithContext(ctx))
}

type hijackable interface {
	http.ResponseWriter
	http.Hijacker
	responsewriter.CloseNotifierFlusher
}

// An upgradable closes the connection of an exec, an attach or a forwarded port, which heeds no context.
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
