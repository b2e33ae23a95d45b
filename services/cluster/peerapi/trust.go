package peerapi

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

var errNoController = errors.New("that node is not a controller of this cluster")

// Trust makes the node trust the CAs of an identity, in place of those that it had.
func (n *Node) Trust(id *identity.Identity) error {
	trust, err := pki.Trust(id.Trust)
	if err != nil {
		return err
	}
	n.trust.Store(trust)
	return nil
}

// checkController returns nil if the holder of a certificate is to be trusted as a controller.
func (n *Node) checkController(c *x509.Certificate) error {
	v := n.MemberCache.View()
	if m := v.Accepts(c.Subject.CommonName, c.RawSubjectPublicKeyInfo); m != nil && m.InEtcd() {
		return nil
	}
	revision, err := n.controllerRevision(c)
	if err != nil {
		return err
	}
	// The certificate may be that of a former controller. It counts only if it is newer than this node's list, or if
	// this node has nobody else to ask: all the controllers that it knew may have been replaced while it was off.
	working := v.Where(func(m *membership.Member) bool { return m.InEtcd() && v.Presence[m.Name].Quorate })
	if revision <= v.Revision && len(working) > 0 {
		return errNoController
	}
	return nil
}

// controllerRevision checks that a certificate is one which a controller of this cluster has signed for itself, and
// returns the revision of the list that the controller had then.
func (n *Node) controllerRevision(c *x509.Certificate) (int64, error) {
	if !slices.Contains(c.Subject.Organization, controllerGroup) {
		return 0, errNoController
	}
	var revision int64
	for _, group := range c.Subject.Organization {
		if number, ok := strings.CutPrefix(group, revisionGroup); ok {
			revision, _ = strconv.ParseInt(number, 10, 64) // Anything else counts as the oldest.
		}
	}
	return revision, n.trust.Load().Vouch(c)
}

// A controllerCertificate is the last one that a controller has signed for itself, with what it was made from.
type controllerCertificate struct {
	secrets     *identity.ControllerSecrets
	revision    int64
	certificate *tls.Certificate
}

// certificate returns the node's own certificate. On a controller it returns one for the same key that says
// "controller", and has the revision of the node's list.
func (s *Server) certificate() (*tls.Certificate, error) {
	secrets, revision := s.Backend().ControllerSecrets, s.MemberCache.View().Revision
	if secrets == nil {
		return new(s.key.TLS()), nil
	}
	if last := s.lastCertificate.Load(); last != nil && last.secrets == secrets && last.revision == revision {
		return last.certificate, nil
	}
	ca, err := secrets.CA(pki.Node)
	if err != nil {
		return nil, err
	}
	r := identity.Request(s.Identity.Name)
	r.Groups = []string{controllerGroup, fmt.Sprint(revisionGroup, revision)}
	signed, err := ca.Sign(r, s.key.Key.Public())
	if err != nil {
		return nil, err
	}
	// The CA is in the chain so that a joining machine, which has only its hash, can check it.
	certificate := &tls.Certificate{
		Certificate: [][]byte{signed.Raw, ca.Certificate.Raw},
		PrivateKey:  s.key.Key,
		Leaf:        signed,
	}
	s.lastCertificate.Store(&controllerCertificate{secrets: secrets, revision: revision, certificate: certificate})
	return certificate, nil
}

var errOutOfDate = reason.ControllerOutOfDate.New(
	`that controller has gone back to an earlier state; if it is the only one, run "keelson recover quorum"`)

// authenticate returns the member that makes a request, if this node is a controller and accepts that member.
func (s *Server) authenticate(c conn, r request) (*membership.Member, error) {
	v := s.MemberCache.View()
	self, caller := v.Members[v.Self], v.Accepts(r.Name, c.peerKey())
	switch {
	case self == nil || !self.InEtcd() || v.Refused() != nil:
		return nil, reason.ControllerNotReady.New("that node is not a controller")
	case caller == nil && v.Revision > r.Revision:
		return nil, membership.RefuseAs(membership.Removed, reason.NodeRemoved, "this key is not a member's")
	case caller == nil:
		// The caller may be a controller that has joined since this node's disk was copied.
		if s.trust.Load().Vouch(c.peer()) == nil {
			s.Locate(c.peerAddress())
		}
		return nil, reason.ControllerNotReady.New("that controller has not heard of this node yet")
	case v.Revision < r.Revision && len(v.Voters()) == 1 && self.Voter:
		return nil, errOutOfDate
	}
	if err := s.MemberCache.CheckOriginal(caller.Name, r.BootID, c.peerAddress()); err != nil {
		return nil, err
	}
	return caller, nil
}
