package peerapi

import (
	"context"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// serveFollow answers "follow", and streams updates for as long as the caller is a member and stays connected.
// It returns an error only if it has not replied yet.
func (s *Server) serveFollow(ctx context.Context, c conn, r request, authenticated func()) error {
	if err := s.mergeRevocations(ctx, c, r); err != nil {
		return err
	}
	if _, err := s.authenticate(c, r); err != nil {
		return err
	}
	authenticated()
	detach, err := s.MemberCache.Attach(r.Name, r.BootID, c.peerAddress())
	if err != nil {
		return err
	}
	defer detach()
	s.MemberCache.NoteRelease(r.Name, r.Release.OrFirst())
	s.MemberCache.NoteSite(r.Name, r.Site)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer c.abort()
	if err := c.SetReadDeadline(time.Time{}); err != nil {
		return err
	}
	s.takeRecords(r.Records)
	go func() {
		defer graph.Contain(ctx)
		defer cancel()
		s.receiveRecords(c)
	}()
	s.sendUpdates(ctx, c, r)
	return nil
}

// mergeRevocations takes the revocations of a caller from an earlier recovery epoch, before that caller replaces its
// list and so forgets them. The caller need not be a member, since it may have joined after the backup was taken.
// The revocations are signed, and those without a good signature are ignored.
func (s *Server) mergeRevocations(ctx context.Context, c conn, r request) error {
	v := s.MemberCache.View()
	if r.Revision >= v.RecoveryEpoch() || r.Revocations.Beyond(v.Keys.Revocations).Empty() {
		return nil
	}
	if genuine := r.Revocations.Verify(s.trust.Load()) == nil; !genuine {
		return nil
	}
	store := s.Backend().Store
	if store == nil {
		return errNoQuorum
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	return store.MergeRevocations(ctx, s.Identity.Owner.Admin, r.Revocations)
}

// takeRecords is all that a caller can do to the cache. It is not trusted about the members.
func (s *Server) takeRecords(records []*membership.Record) {
	_ = s.MemberCache.Apply(membership.Update{Records: records}) // An update without a revision cannot fail.
}

// receiveRecords returns when the connection ends.
func (s *Server) receiveRecords(c conn) {
	for {
		u, err := receive[membership.Update](c)
		if err != nil {
			return
		}
		s.takeRecords(u.Records)
	}
}

// sendUpdates sends the reply and every later update. After each change to the members it checks the caller again, so a
// node that is removed hears nothing more.
func (s *Server) sendUpdates(ctx context.Context, c conn, r request) {
	whole, feed := s.MemberCache.Subscribe()
	if whole.Revision <= r.Revision {
		whole.Revision, whole.Members, whole.Keys = 0, nil, nil
	}
	if err := send(c, reply{Update: &whole}); err != nil {
		return
	}
	for u := range feed.Updates(ctx) {
		if u.Revision != 0 {
			if _, err := s.authenticate(c, r); err != nil {
				return
			}
		}
		if err := send(c, u); err != nil {
			return
		}
	}
}
