package peerapi

import (
	"context"
	"crypto/x509"
	"slices"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/node/identity"
)

// Certify has the node's key signed again, by a controller that has taken a step of a rotation. It returns the new
// certificate, and the CAs that the node is to trust.
func (n *Node) Certify(ctx context.Context, step int64) (pki.Certificate, *pki.CA, error) {
	answer, err := n.ask(ctx, request{Call: callCertify, Step: step}, func(r reply) bool { return r.Certified != nil })
	if err != nil {
		return pki.Certificate{}, nil, err
	}
	key, err := pki.KeyPEM(n.key.Key)
	if err != nil {
		return pki.Certificate{}, nil, err
	}
	certificate, err := pki.ParseCertificate(slices.Concat(answer.Certified.Certificate, key))
	if err != nil {
		return pki.Certificate{}, nil, err
	}
	ca, err := pki.Trust(answer.Certified.Trust)
	if err != nil {
		return pki.Certificate{}, nil, err
	}
	return certificate, ca, ca.Check(certificate)
}

// TookStep has a controller record that the node has taken a step of a rotation, and works again.
func (n *Node) TookStep(ctx context.Context, step int64) error {
	_, err := n.ask(ctx, request{Call: callTookStep, Step: step}, func(reply) bool { return true })
	return err
}

func (s *Server) answerCertify(_ context.Context, call memberCall) (reply, error) {
	secrets, v := s.Backend().ControllerSecrets, s.MemberCache.View()
	self := v.Members[v.Self]
	if secrets == nil || self == nil || self.Step < call.Step {
		return reply{}, reason.ControllerNotReady.New("that controller has not taken the step yet")
	}
	signed, err := certify(secrets, call.caller.Name, call.conn.peer())
	return reply{Certified: signed}, err
}

// certify signs a member's certificate for the node API, for the key with which it has connected.
func certify(secrets *identity.ControllerSecrets, name string, peer *x509.Certificate) (*certified, error) {
	ca, err := secrets.CA(pki.Node)
	if err != nil {
		return nil, err
	}
	certificate, err := ca.Sign(identity.Request(name), peer.PublicKey)
	if err != nil {
		return nil, err
	}
	chain := append(pki.CertificatesPEM(certificate), pki.CertificatesPEM(ca.Chain...)...)
	return &certified{Certificate: chain, Trust: ca.Bundle()}, nil
}

func (s *Server) answerTookStep(ctx context.Context, call memberCall) (reply, error) {
	store := s.Backend().Store
	if store == nil {
		return reply{}, errNoQuorum
	}
	return reply{}, store.TookStep(ctx, call.caller.Name, call.Step)
}
