package peerapi

import (
	"context"
	"crypto/tls"
	"net/netip"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

const maxParallelKnocks = 16

// Knock calls the members that do not follow this controller, until ctx ends. They may not know its present address.
func (s *Server) Knock(ctx context.Context) {
	defer graph.Contain(ctx)
	backoff := retry.Backoff{First: time.Second, Max: 30 * time.Second}
	for backoff.Wait(ctx) {
		s.knockOnAll(ctx)
	}
}

func (s *Server) knockOnAll(ctx context.Context) {
	v := s.MemberCache.View()
	if s.Backend().ControllerSecrets == nil || v.Refused() != nil {
		return
	}
	certificate, err := s.certificate()
	if err != nil {
		return // The handshakes of those who call this node fail for the same reason, and they report it.
	}
	var knocks errgroup.Group
	knocks.SetLimit(maxParallelKnocks)
	for name, record := range v.Records {
		if name != v.Self && !v.Connected[name] {
			knocks.Go(func() error { return s.knock(ctx, record.Address, *certificate) })
		}
	}
	_ = knocks.Wait() // Most members that are not connected are simply switched off.
}

func (s *Server) knock(ctx context.Context, address netip.Addr, own tls.Certificate) error {
	defer graph.Contain(ctx)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c, err := s.dial(ctx, address, own)
	if err != nil {
		return err
	}
	answer, err := c.call(request{Call: callKnock})
	if err != nil {
		return err
	}
	for _, controller := range answer.Controllers {
		s.Locate(controller)
	}
	return nil
}

// answerKnock looks for a controller at the caller's address, if it trusts the caller. A former controller, whose list
// is out of date, is told where the controllers are instead.
func (s *Server) answerKnock(c conn) (reply, error) {
	distrust := s.checkController(c.peer())
	if distrust == nil {
		s.Locate(c.peerAddress())
		return reply{}, nil
	}
	if _, err := s.controllerRevision(c.peer()); err != nil {
		return reply{}, distrust
	}
	v := s.MemberCache.View()
	var answer reply
	for _, m := range v.Where((*membership.Member).InEtcd) {
		if record := v.Records[m.Name]; record != nil {
			answer.Controllers = append(answer.Controllers, record.Address)
		}
	}
	if len(answer.Controllers) == 0 {
		return reply{}, distrust
	}
	return answer, nil
}
