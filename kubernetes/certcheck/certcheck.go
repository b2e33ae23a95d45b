// Package certcheck turns away the certificates of former members and revoked users, which Kubernetes has no way
// to do, and ends their open requests. It only ever refuses: upstream authenticates the rest.
package certcheck

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// ErrRevoked is why a request is refused.
var ErrRevoked = errors.New("this certificate is of a revoked user, or of a node that is not a member of the cluster")

// A Checker knows whose certificates are good. The zero value knows of nobody.
type Checker struct {
	mu     sync.Mutex
	passes map[string]pass // by ID
}

type pass struct {
	lasts context.Context
	end   context.CancelFunc
}

// Follow keeps the checker up to date until ctx ends. Call it from a service that watches cluster.
func (c *Checker) Follow(ctx context.Context, cluster *graph.Value[kubelink.Cluster]) {
	for now, known := range cluster.Watch(ctx) {
		ids := slices.Clone(now.Users)
		for _, m := range now.Members {
			ids = append(ids, m.KeyID)
		}
		if known {
			c.admit(ids)
		}
	}
}

func (c *Checker) admit(ids []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := map[string]pass{}
	for _, id := range ids {
		known, ok := c.passes[id]
		if !ok {
			known.lasts, known.end = context.WithCancel(context.Background())
		}
		now[id] = known
		delete(c.passes, id)
	}
	for _, former := range c.passes {
		former.end()
	}
	c.passes = now
}

// Check returns a context that ends when the request's certificate is revoked. It is nil for a request whose
// credential is neither a user's nor a member's.
func (c *Checker) Check(r *http.Request) (context.Context, error) {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 || pki.MemberOf(r.TLS.PeerCertificates[0]) == "" {
		return nil, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	p, ok := c.passes[pki.MemberOf(r.TLS.PeerCertificates[0])]
	if !ok {
		return nil, ErrRevoked
	}
	return p.lasts, nil
}
