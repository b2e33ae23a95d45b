package nodeapi

import (
	"fmt"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// A member is a node's identity, with its certificate decoded for serving.
type member struct {
	*identity.Identity
	certificate pki.Certificate
}

// self returns the node's newest usable identity, or nil if it has had none in this run.
func (s *server) self() *member {
	known := s.member.Load()
	id, ok := s.api.Current.Peek(s.service)
	if !ok && known == nil {
		id, ok = s.api.Identity.Peek(s.service)
	}
	if !ok || known != nil && known.Identity == id {
		return known
	}
	certificate, err := pki.ParseCertificate(id.Credential)
	if err != nil {
		graph.Trouble(s.service, fmt.Errorf("the node's key is damaged: %w", err))
		return known
	}
	self := &member{Identity: id, certificate: certificate}
	s.member.Store(self)
	return self
}

// memberList returns the newest list that the node has. It answers before the services that keep the list start, and
// after they stop, so there is no moment at which a revoked key gets in.
func (s *server) memberList() membership.List {
	if node, ok := s.api.Peers.Peek(s.service); ok {
		s.memberCache.Store(node.MemberCache)
	}
	if cache := s.memberCache.Load(); cache != nil {
		return cache.View().List
	}
	saved, _ := membership.ListFormat.Load(layout.MemberList) // without one, an admin must still get in
	return saved
}

// view returns what the node knows of its cluster at this moment.
func (s *server) view() (membership.View, error) {
	node, ok := s.api.Peers.Peek(s.service)
	if !ok {
		return membership.View{}, s.unavailable(peersService)
	}
	return node.MemberCache.View(), nil
}

// owner returns the owner's newest keys. The node must have its identity.
func (s *server) owner() seed.Owner { return s.memberList().Owner(s.self().Owner) }

// assignment returns the node's part of the configuration, which is empty while it has no settings.
func (s *server) assignment() nodeconfig.Assignment {
	if settings, ok := s.api.Settings.Peek(s.service); ok {
		return settings.Current()
	}
	return nodeconfig.Assignment{}
}

// revision returns that of the configuration which the node has kept, or 0.
func (s *server) revision() int64 {
	if settings, ok := s.api.Settings.Peek(s.service); ok {
		return settings.Report().Revision
	}
	return 0
}
