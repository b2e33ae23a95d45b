// Package apiproxy is where the apiserver's alias leads on a node that has no
// apiserver: a TCP proxy that spreads connections over the controllers that
// serve, and breaks off those to one that has stopped.
package apiproxy

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/network/splice"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// Name is the service's.
const Name = "relay"

// Open says that a controller serves. It holds the address to connect to.
type Open string

// Service returns the service. After a demotion it waits for the apiserver to give up its port.
func Service(
	book *graph.Value[*membership.Cache],
	duties *graph.Value[membership.Roles],
	out *graph.Value[Open],
) graph.Service {
	return graph.Service{
		Name:     Name,
		Needs:    graph.Keys(book, duties),
		Provides: graph.Keys(out),
		Run: func(ctx context.Context) error {
			if duties.Get(ctx).ControlPlane {
				graph.Describe(ctx, "not needed beside an apiserver")
				out.Decline(ctx, "this node has its own apiserver")
				return nil
			}
			address := fmt.Sprintf("127.0.0.1:%d", layout.APIServerPort)
			listener, err := graph.Persist(
				ctx,
				func() (net.Listener, error) { return new(net.ListenConfig).Listen(ctx, "tcp", address) },
			)
			if err != nil {
				return err
			}
			defer listener.Close()
			r := &Relay{Port: layout.APIServerPort}
			go r.Serve(ctx, listener)
			shown := "?"
			for view := range book.Get(ctx).Views(ctx) {
				serving := view.Serving()
				var backends []netip.Addr
				for _, name := range serving {
					backends = append(backends, view.Records[name].Address)
				}
				r.Use(ctx, backends)
				switch names := strings.Join(serving, ", "); names {
				case shown:
				case "":
					out.Withdraw(ctx, errors.New("no controller that serves is in touch"))
				default:
					graph.Describe(ctx, "to "+names)
					out.Provide(ctx, Open(address))
				}
				shown = strings.Join(serving, ", ")
			}
			return nil
		},
	}
}

// A Relay passes connections on to a port of its backends.
type Relay struct {
	Port uint16

	mu       sync.Mutex
	backends []backend
}

type backend struct {
	address netip.Addr
	inUse   context.Context
	drop    context.CancelFunc
}

// Use sets the backends, until ctx ends. Connections to any other are closed.
func (r *Relay) Use(ctx context.Context, addresses []netip.Addr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.backends = slices.DeleteFunc(r.backends, func(b backend) bool {
		gone := !slices.Contains(addresses, b.address)
		if gone {
			b.drop()
		}
		return gone
	})
	for _, address := range addresses {
		if !slices.ContainsFunc(r.backends, func(b backend) bool { return b.address == address }) {
			inUse, drop := context.WithCancel(ctx)
			r.backends = append(r.backends, backend{address, inUse, drop})
		}
	}
}

// Serve relays until ctx ends.
func (r *Relay) Serve(ctx context.Context, listener net.Listener) {
	for ctx.Err() == nil {
		if near, err := listener.Accept(); err == nil {
			go r.pass(near)
		} else { // closed, or out of descriptors for the moment
			graph.Sleep(ctx, 100*time.Millisecond)
		}
	}
}

func (r *Relay) pass(near net.Conn) {
	defer near.Close()
	r.mu.Lock()
	backends := slices.Clone(r.backends)
	r.mu.Unlock()
	for _, i := range rand.Perm(len(backends)) {
		b := backends[i]
		if far, err := (&net.Dialer{Timeout: 5 * time.Second}).DialContext(
			b.inUse,
			"tcp",
			netip.AddrPortFrom(b.address, r.Port).String(),
		); err == nil {
			defer context.AfterFunc(b.inUse, func() { far.Close(); near.Close() })()
			splice.Join(near, far)
			return
		}
	}
}
