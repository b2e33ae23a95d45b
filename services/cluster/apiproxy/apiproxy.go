// Package apiproxy lets a worker reach the apiservers. Every kubeconfig on a node names one alias, which resolves to
// the node itself. On a worker a TCP proxy listens there. It spreads connections over the controllers whose apiservers
// work, and closes the connections to one that has stopped, so that clients connect again at once.
package apiproxy

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/network/splice"
)

const (
	dialTimeout      = 5 * time.Second
	acceptRetryPause = 100 * time.Millisecond
)

// A Proxy forwards each connection to a port of one of its backends.
type Proxy struct {
	Port uint16

	mu       sync.Mutex
	backends []backend
}

type backend struct {
	address netip.Addr
	// inUse ends when the backend is dropped.
	inUse context.Context
	drop  context.CancelFunc
}

// SetBackends replaces the backends, and closes the connections to those that are left out. A backend that is new here
// is also dropped when ctx ends.
func (p *Proxy) SetBackends(ctx context.Context, addresses []netip.Addr) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var backends []backend
	for _, b := range p.backends {
		if slices.Contains(addresses, b.address) {
			backends = append(backends, b)
		} else {
			b.drop()
		}
	}
	for _, address := range addresses {
		if !slices.ContainsFunc(backends, func(b backend) bool { return b.address == address }) {
			inUse, drop := context.WithCancel(ctx)
			backends = append(backends, backend{address: address, inUse: inUse, drop: drop})
		}
	}
	p.backends = backends
}

// Serve forwards connections until ctx ends. The caller must then close the listener.
func (p *Proxy) Serve(ctx context.Context, listener net.Listener) {
	for ctx.Err() == nil {
		client, err := listener.Accept()
		if err != nil { // The listener is closed, or the process is out of descriptors for the moment.
			retry.Sleep(ctx, acceptRetryPause)
			continue
		}
		go p.forward(client)
	}
}

// forward tries the backends in random order, and joins the client to the first that accepts.
func (p *Proxy) forward(client net.Conn) {
	defer client.Close()
	p.mu.Lock()
	backends := p.backends
	p.mu.Unlock()
	dialer := net.Dialer{Timeout: dialTimeout}
	for _, i := range rand.Perm(len(backends)) {
		b := backends[i]
		server, err := dialer.DialContext(b.inUse, "tcp", netip.AddrPortFrom(b.address, p.Port).String())
		if err == nil {
			b.join(client, server)
			return
		}
	}
}

// join copies in both directions, until the connections end or the backend is dropped.
func (b backend) join(client, server net.Conn) {
	stop := context.AfterFunc(b.inUse, func() {
		server.Close()
		client.Close()
	})
	defer stop()
	splice.Join(client, server)
}
