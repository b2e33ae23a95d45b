package peerapi

import (
	"context"
	"fmt"
	"sync"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/services/cluster/capturelink"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/services/node/platform"
)

// Follower is the service "follower", which keeps the node connected to the controllers.
type Follower struct {
	BootID  string
	Release release.Release

	Identity    *graph.Value[*identity.Identity]
	MemberCache *graph.Value[*membership.Cache]
	Platform    *graph.Value[config.Platform]
	Instance    *graph.Value[platform.Instance]
	Names       *graph.Value[nodeconfig.Names]
	Kubernetes  *graph.Value[nodeconfig.Kubernetes]

	Node *graph.Value[*Node]
}

// Service declares the service for the graph.
func (f Follower) Service() graph.Service {
	return graph.Service{
		Name:        "follower",
		Description: "Keeps this node connected to every controller",
		Reason:      reason.PeerAPIFailed,
		Needs:       graph.Keys(f.Identity, f.MemberCache, f.Platform),
		Watches:     graph.Keys(f.Instance, f.Names, f.Kubernetes),
		Provides:    graph.Keys(f.Node),
		Run:         f.run,
	}
}

func (f Follower) run(ctx context.Context) error {
	n, err := NewNode(f.Identity.Get(ctx), f.MemberCache.Get(ctx), f.BootID)
	if err != nil {
		return err
	}
	n.Release = f.Release
	n.MemberCache.NoteRelease(n.Identity.Name, f.Release)
	f.noteSite(ctx, n) // before the first connection, which would otherwise be made again
	f.Node.Provide(ctx, n)
	endpoint := func() string {
		names, _ := f.Names.Peek(ctx)
		return names.Endpoint
	}
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { n.Search(ctx, endpoint, graph.Log(ctx)) })
	background.Go(func() {
		defer graph.Contain(ctx)
		for range graph.Changes(ctx, f.Instance, f.Kubernetes) {
			f.noteSite(ctx, n)
		}
	})
	n.Follow(ctx, graph.Log(ctx))
	return nil
}

func (f Follower) noteSite(ctx context.Context, n *Node) {
	instance, _ := f.Instance.Peek(ctx)
	if configured, _ := f.Kubernetes.Peek(ctx); configured.ExternalAddresses != nil {
		instance.External = configured.ExternalAddresses
	}
	site := membership.Site{Platform: f.Platform.Get(ctx), External: preferIPv4(instance.External)}
	n.MemberCache.NoteSite(n.Identity.Name, site)
}

// API is the service "peer-api". It answers even without a quorum, since that is how the controllers find each other.
type API struct {
	Node              *graph.Value[*Node]
	ControllerSecrets *graph.Value[*identity.ControllerSecrets]
	Store             *graph.Value[*membership.Store]
	PKI               *graph.Value[pki.PKI]
	Config            *graph.Value[*configrollout.Store]
	Names             *graph.Value[nodeconfig.Names]

	// Capture is not a value of the graph, since this service must not depend on the data partition.
	Capture capturelink.Handler
	Copies  CopyKeeper
}

// Service declares the service for the graph.
func (a API) Service() graph.Service {
	return graph.Service{
		Name:        "peer-api",
		Description: "Answers other nodes, and admits machines that join",
		Reason:      reason.PeerAPIFailed,
		Needs:       graph.Keys(a.Node),
		Watches:     graph.Keys(a.ControllerSecrets, a.Store, a.PKI, a.Config, a.Names),
		Run:         a.run,
	}
}

func (a API) run(ctx context.Context) error {
	s := &Server{
		Node:    a.Node.Get(ctx),
		Backend: func() Backend { return a.backend(ctx) },
		Capture: a.Capture,
		Copies:  a.Copies,
	}
	listener, err := s.Listen(ctx, fmt.Sprintf(":%d", s.Port))
	if err != nil {
		return err
	}
	graph.Ready(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { s.Knock(ctx) })
	s.Serve(ctx, listener)
	return nil
}

func (a API) backend(ctx context.Context) Backend {
	var b Backend
	b.ControllerSecrets, _ = a.ControllerSecrets.Peek(ctx)
	b.Store, _ = a.Store.Peek(ctx)
	b.PKI, _ = a.PKI.Peek(ctx)
	b.Config, _ = a.Config.Peek(ctx)
	b.Names, _ = a.Names.Peek(ctx)
	return b
}
