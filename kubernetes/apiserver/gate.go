package apiserver

import (
	"context"
	"net/http"
	"sync"

	"github.com/keelson-os/keelson/kubernetes/link"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/pki"
)

// A gate turns away the certificates of former members, which Kubernetes has no way
// to revoke, and ends their open requests. It only ever refuses: upstream authenticates the rest.
type gate struct {
	next http.Handler

	mu      sync.Mutex
	members map[string]membership // by key ID
}

type membership struct {
	lasts context.Context
	end   context.CancelFunc
}

func (g *gate) follow(ctx context.Context, cluster *graph.Value[link.Cluster]) {
	for c, known := range cluster.Watch(ctx) {
		if known {
			g.admit(c.Members)
		}
	}
}

func (g *gate) admit(members map[string]link.Member) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := map[string]membership{}
	for _, m := range members {
		known, ok := g.members[m.KeyID]
		if !ok {
			known.lasts, known.end = context.WithCancel(context.Background())
		}
		now[m.KeyID] = known
		delete(g.members, m.KeyID)
	}
	for _, former := range g.members {
		former.end()
	}
	g.members = now
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 || pki.MemberOf(r.TLS.PeerCertificates[0]) == "" {
		g.next.ServeHTTP(w, r)
		return
	}
	g.mu.Lock()
	m, ok := g.members[pki.MemberOf(r.TLS.PeerCertificates[0])]
	g.mu.Unlock()
	if !ok {
		http.Error(w, "this certificate is of a node that is not a member of the cluster", http.StatusUnauthorized)
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(m.lasts, cancel)()
	g.next.ServeHTTP(w, r.WithContext(ctx))
}
