package apiserver

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"sync"

	"k8s.io/apiserver/pkg/endpoints/responsewriter"

	"github.com/keelson-os/keelson/kubernetes/link"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/pki"
)

// A gate turns away the certificates of former members and revoked users, which Kubernetes has no way
// to do, and ends their open requests. It only ever refuses: upstream authenticates the rest.
type gate struct {
	next http.Handler

	mu     sync.Mutex
	passes map[string]pass // by ID
}

type pass struct {
	lasts context.Context
	end   context.CancelFunc
}

func (g *gate) follow(ctx context.Context, cluster *graph.Value[link.Cluster]) {
	for c, known := range cluster.Watch(ctx) {
		ids := append([]string{}, c.Users...)
		for _, m := range c.Members {
			ids = append(ids, m.KeyID)
		}
		if known {
			g.admit(ids)
		}
	}
}

func (g *gate) admit(ids []string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := map[string]pass{}
	for _, id := range ids {
		known, ok := g.passes[id]
		if !ok {
			known.lasts, known.end = context.WithCancel(context.Background())
		}
		now[id] = known
		delete(g.passes, id)
	}
	for _, former := range g.passes {
		former.end()
	}
	g.passes = now
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 || pki.MemberOf(r.TLS.PeerCertificates[0]) == "" {
		g.next.ServeHTTP(w, r)
		return
	}
	g.mu.Lock()
	p, ok := g.passes[pki.MemberOf(r.TLS.PeerCertificates[0])]
	g.mu.Unlock()
	if !ok {
		http.Error(w, "this certificate is of a revoked user, or of a node that is not a member of the cluster", http.StatusUnauthorized)
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(p.lasts, cancel)()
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
