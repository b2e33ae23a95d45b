// Package certcheck refuses the certificates of former members and revoked users, which Kubernetes has no way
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
	grants map[string]grant // by the ID of the key
}

// A grant is the right of one key. Its context ends when the key is revoked.
type grant struct {
	valid  context.Context
	revoke context.CancelFunc
}

// Follow keeps the checker up to date until ctx ends. Call it from a service that watches cluster.
func (c *Checker) Follow(ctx context.Context, cluster *graph.Value[kubelink.Cluster]) {
	for current, known := range cluster.Watch(ctx) {
		if !known {
			continue
		}
		ids := slices.Clone(current.Users)
		for _, m := range current.Members {
			ids = append(ids, m.KeyID)
		}
		c.admit(ids)
	}
}

// admit makes these the only valid keys, and ends the requests of all others.
func (c *Checker) admit(ids []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := map[string]grant{}
	for _, id := range ids {
		g, ok := c.grants[id]
		if !ok {
			g.valid, g.revoke = context.WithCancel(context.Background())
		}
		next[id] = g
		delete(c.grants, id)
	}
	for _, former := range c.grants {
		former.revoke()
	}
	c.grants = next
}

// Check returns a context that ends when the request's certificate is revoked. It is nil for a request whose
// credential is neither a user's nor a member's.
func (c *Checker) Check(r *http.Request) (context.Context, error) {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 || pki.MemberOf(r.TLS.PeerCertificates[0]) == "" {
		return nil, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	g, ok := c.grants[pki.MemberOf(r.TLS.PeerCertificates[0])]
	if !ok {
		return nil, ErrRevoked
	}
	return g.valid, nil
}
