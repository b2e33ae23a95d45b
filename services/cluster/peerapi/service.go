package peerapi

import (
	"context"
	"fmt"
	"sync"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// ClientService is the service "follower", which keeps the node in touch with the controllers.
func ClientService(
	bootID string,
	self *graph.Value[*identity.Identity],
	book *graph.Value[*membership.Cache],
	out *graph.Value[*Node],
) graph.Service {
	return graph.Service{
		Name:     "follower",
		Needs:    graph.Keys(self, book),
		Provides: graph.Keys(out),
		Run: func(ctx context.Context) error {
			n, err := NewNode(self.Get(ctx), book.Get(ctx), bootID)
			if err != nil {
				return err
			}
			out.Provide(ctx, n)
			n.Follow(ctx, graph.Log(ctx))
			return nil
		},
	}
}

// API is the service "peer-api". It answers with no quorum, since that is how a quorum finds itself again.
type API struct {
	Node              *graph.Value[*Node]
	ControllerSecrets *graph.Value[*identity.ControllerSecrets]
	Store             *graph.Value[*membership.Store]
	PKI               *graph.Value[pki.PKI]
	Config            *graph.Value[*configrollout.Store]
	Names             *graph.Value[nodeconfig.Names]
}

// Service returns the service.
func (a API) Service() graph.Service {
	return graph.Service{
		Name:    "peer-api",
		Needs:   graph.Keys(a.Node),
		Watches: graph.Keys(a.ControllerSecrets, a.Store, a.PKI, a.Config, a.Names),
		Run: func(ctx context.Context) error {
			s := &Server{a.Node.Get(ctx), func() (p Powers) {
				p.ControllerSecrets, _ = a.ControllerSecrets.Peek(ctx)
				p.Store, _ = a.Store.Peek(ctx)
				p.PKI, _ = a.PKI.Peek(ctx)
				p.Config, _ = a.Config.Peek(ctx)
				p.Names, _ = a.Names.Peek(ctx)
				return p
			}}
			listener, err := s.Listen(ctx, fmt.Sprintf(":%d", s.Port))
			if err != nil {
				return err
			}
			graph.Ready(ctx)
			var knocking sync.WaitGroup
			defer knocking.Wait()
			knocking.Go(func() { s.Knock(ctx) })
			s.Serve(ctx, listener)
			return nil
		},
	}
}
