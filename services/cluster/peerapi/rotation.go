package peerapi

import (
	"context"
	"crypto/x509"
	"errors"

	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/node/identity"
)

// Trust has the node believe the authorities of an identity from now on.
func (n *Node) Trust(id *identity.Identity) error {
	trust, err := pki.Trust(id.Trust)
	if err == nil {
		n.trust.Store(trust)
	}
	return err
}

// Certify has the node's key signed again, by a controller that has taken a step of a rotation.
func (n *Node) Certify(ctx context.Context, step int64) (pki.Certificate, *pki.CA, error) {
	answer, err := n.ask(ctx, request{Call: callCertify, Step: step}, func(r reply) bool { return r.Certified != nil })
	if err != nil {
		return pki.Certificate{}, nil, err
	}
	key, err1 := pki.KeyPEM(n.key.Key)
	leaf, err2 := pki.ParseCertificate(append(answer.Certified.Certificate, key...))
	authority, err3 := pki.Trust(answer.Certified.Trust)
	if err := errors.Join(err1, err2, err3); err != nil {
		return pki.Certificate{}, nil, err
	}
	return leaf, authority, authority.Check(leaf)
}

// TookStep has a controller record it.
func (n *Node) TookStep(ctx context.Context, step int64) error {
	_, err := n.ask(ctx, request{Call: callTookStep, Step: step}, func(reply) bool { return true })
	return err
}

func (s *Server) certify(l line, r request) (*certified, error) {
	m, err := s.member(l, r)
	if err != nil {
		return nil, err
	}
	if seat, v := s.Powers().ControllerSecrets, s.MemberCache.View(); seat != nil && v.Members[v.Self].Step >= r.Step {
		return certify(seat, m.Name, l.peer())
	}
	return nil, errors.New("that controller has not taken the step yet")
}

func certify(seat *identity.ControllerSecrets, name string, peer *x509.Certificate) (*certified, error) {
	authority, err := seat.CA(pki.Node)
	if err != nil {
		return nil, err
	}
	certificate, err := authority.Sign(identity.Request(name), peer.PublicKey)
	if err != nil {
		return nil, err
	}
	return &certified{
		append(pki.CertificatesPEM(certificate), pki.CertificatesPEM(authority.Chain...)...),
		authority.Bundle(),
	}, nil
}

func (s *Server) tookStep(ctx context.Context, l line, r request) error {
	m, err := s.member(l, r)
	if err != nil {
		return err
	}
	if store := s.Powers().Store; store != nil {
		return store.TookStep(ctx, m.Name, r.Step)
	}
	return errNoQuorum
}
