package peerapi

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// member returns the caller, if this node is a controller and accepts it.
func (s *Server) member(l line, r request) (*membership.Member, error) {
	v := s.MemberCache.View()
	m := v.Accepts(r.Name, l.peer().RawSubjectPublicKeyInfo)
	switch self := v.Members[v.Self]; {
	case self == nil || !self.InEtcd() || v.Refusal() != "":
		return nil, errors.New("that node is not a controller")
	case m == nil && v.Revision > r.Revision:
		return nil, membership.Refuse(membership.Removed, "this key is not a member's")
	case m == nil:
		if s.trust.Load().
			Vouch(l.peer()) ==
			nil { // it may be a controller that has joined since this one's disk was copied
			s.Locate(l.from())
		}
		return nil, errors.New("that controller has not heard of this node yet")
	case v.Revision < r.Revision && len(v.Voters()) == 1 && self.Voter:
		return nil, errors.New(
			`that controller has gone back to an earlier state; if it is the only one, run "keelson recover quorum"`,
		)
	}
	return m, s.MemberCache.CheckOriginal(m.Name, r.BootID, l.from())
}

// uphold takes the revocations of a caller from an earlier era, who would forget them with its roster.
// The caller need not be a member: it may have joined after the backup, and the list is signed.
func (s *Server) uphold(ctx context.Context, r request) error {
	v := s.MemberCache.View()
	if r.Revision >= v.RecoveryEpoch() || r.Revocations.Beyond(v.Keys.Revocations).Empty() {
		return nil
	}
	if genuine := r.Revocations.Verify(s.trust.Load()) == nil; !genuine {
		return nil
	}
	store := s.Powers().Store
	if store == nil {
		return errNoQuorum
	}
	return store.Uphold(ctx, s.Identity.Owner.Admin, r.Revocations)
}

// inform keeps a member up to date for as long as it is one. It returns an error only before it has answered.
func (s *Server) inform(ctx context.Context, l line, r request) error {
	detach, err := s.MemberCache.Attach(r.Name, r.BootID, l.from())
	if err != nil {
		return err
	}
	defer detach()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	defer l.hangUp()
	if err := l.SetReadDeadline(time.Time{}); err != nil {
		return err
	}
	// Only records are taken from a follower, and those cannot fail.
	_ = s.MemberCache.Apply(membership.Update{Records: r.Records})
	go func() {
		defer graph.Contain(ctx)
		defer hangUp()
		for u, err := receive[membership.Update](l); err == nil; u, err = receive[membership.Update](l) {
			_ = s.MemberCache.Apply(membership.Update{Records: u.Records})
		}
	}()
	whole, news := s.MemberCache.Follow()
	if whole.Revision <= r.Revision {
		whole.Revision, whole.Members, whole.Keys = 0, nil, nil
	}
	for alive := send(l, reply{Update: &whole}) == nil; alive; news = news.Next {
		select {
		case <-news.Ready:
		case <-ctx.Done():
			return nil
		}
		if news.Update.Revision != 0 {
			_, refused := s.member(l, r)
			alive = refused == nil
		}
		alive = alive && send(l, news.Update) == nil
	}
	return nil
}

func (s *Server) secrets(l line, r request) (*pki.Secrets, error) {
	m, err := s.member(l, r)
	seat := s.Powers().ControllerSecrets
	switch {
	case err != nil:
		return nil, err
	case !m.Has(config.Controller) || !m.InEtcd():
		return nil, membership.Refuse(membership.Denied, "%s is not a controller", m.Name)
	case seat == nil:
		return nil, errors.New("that controller has not got the secrets itself yet")
	}
	return &seat.Secrets, nil
}

func (s *Server) assignment(ctx context.Context, l line, r request) (*nodeconfig.Assignment, error) {
	m, err := s.member(l, r)
	if err != nil {
		return nil, err
	}
	store := s.Powers().Config
	if store == nil {
		return nil, errNoQuorum
	}
	return store.Pull(ctx, m, r.Report)
}

func (s *Server) credentials(l line, r request) (*kubecerts.Grant, error) {
	m, err := s.member(l, r)
	if err != nil {
		return nil, err
	}
	if err := s.checkAddress(m.Name, l.from()); err != nil {
		return nil, err
	}
	authorities := s.Powers().PKI
	if authorities == nil {
		return nil, errors.New("that controller has not read the PKI yet")
	}
	addresses := append(s.Identity.NodeAddresses(m.Index, l.from()), l.from())
	return kubecerts.Sign(
		authorities[pki.Kubernetes],
		m.Name,
		m.KeyID(),
		addresses,
		s.Powers().Names.CertificateLifetime,
		r.Keys,
	)
}

// checkAddress keeps a member from a certificate with which it could pose as another server.
func (s *Server) checkAddress(name string, address netip.Addr) error {
	v, id, names := s.MemberCache.View(), s.Identity, s.Powers().Names
	if own := v.Records[name]; own == nil || own.Address != address {
		return fmt.Errorf("the call came from %s, which %s has not told to be its address", address, name)
	}
	taken := address.String() == names.VirtualIP || slices.Contains(names.ExtraSANs, address.String()) ||
		ranges.Contain(slices.Concat(id.ServiceRanges(), id.ClusterPodRanges()), address)
	for other, record := range v.Records {
		taken = taken || record.Address == address && other != name && v.InTouch(other)
	}
	if taken {
		return membership.Refuse(membership.Denied, "the address %s is in other use in the cluster", address)
	}
	return nil
}
