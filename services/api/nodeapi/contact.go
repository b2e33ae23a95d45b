package nodeapi

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/keelson-os/keelson/api/contact"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

func (s *server) tlsConfig() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		// A caller is known by its key. Who signed its certificate, and when, does not matter.
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		GetCertificate:         s.serverCertificate,
		VerifyConnection:       s.verifyConnection,
	}
}

func (s *server) serverCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	self := s.self()
	if self == nil {
		return new(s.temporary.TLS()), nil
	}
	return new(self.servingCertificate(s.memberList(), layout.ControllerSecrets).TLS()), nil
}

// servingCertificate returns the node's own certificate, unless the cluster was restored or recovered on a controller
// that had been removed. That stays a member, but the CLI would send nothing to its revoked key. So it certifies
// another, which nobody can do who has only a removed worker's key, or CAs that have been rotated since.
func (m *member) servingCertificate(list membership.List, secretsFile string) pki.Certificate {
	listed := list.Members[m.Name]
	if list.Removed || listed == nil || listed.Leaving || !listed.InEtcd() || !m.isRevokedIn(list) {
		return m.certificate
	}
	secrets, err := identity.ControllerSecretsFormat.Load(secretsFile)
	if err != nil {
		return m.certificate
	}
	ca, err := secrets.CA(pki.Node)
	if err != nil {
		return m.certificate
	}
	other, err := ca.Issue(identity.Request(m.Name))
	if err != nil {
		return m.certificate
	}
	return other
}

func (m *member) isRevokedIn(list membership.List) bool {
	key := revocation.Digest(m.certificate.Certificate.RawSubjectPublicKeyInfo)
	return slices.Contains(list.Keys.Revocations.Nodes, key)
}

// verifyConnection turns strangers away in the handshake. A revoked user gets in, to be told so.
func (s *server) verifyConnection(conn tls.ConnectionState) error {
	a := s.access()
	if !a.adoptable && a.caller(conn).Name == "" {
		return errors.New("unknown key")
	}
	return nil
}

func (s *server) Contact(ctx context.Context, request *nodev1.ContactRequest) (*nodev1.ContactResponse, error) {
	a, conn := s.access(), connection(ctx)
	secret, err := s.contactSecret(a)
	if err != nil {
		return nil, err
	}
	if err := contact.Verify(conn, contact.Caller, secret, nil, request.GetProof()); err != nil {
		return nil, denied(reason.WrongSecret.New("the secret or code is not this node's"))
	}
	proof, err := contact.Prove(conn, contact.Node, secret, a.cas)
	if err != nil {
		return nil, err
	}
	return &nodev1.ContactResponse{Proof: proof, Authorities: a.cas}, nil
}

// contactSecret returns the secret that the node proves now, or "" if that has ended.
func (s *server) contactSecret(a access) (string, error) {
	self := s.self()
	switch {
	case self == nil && a.secret == "": // This is no denial, since the caller may only have to wait for the boot.
		return "", withStatus(codes.Unavailable, errors.New("it has no identity yet, and no secret to prove"))
	case self == nil || !self.SecretExposed:
		return a.secret, nil
	case s.memberList().RecoveryEpoch() != 0: // A restore has given it an owner.
		return "", nil
	}
	stored, err := identity.Load(layout.Identity) // The one in memory is from before EndContact.
	if err != nil {
		return "", err
	}
	return stored.Secret, nil
}

func (s *server) EndContact(context.Context, *nodev1.EndContactRequest) (*nodev1.EndContactResponse, error) {
	self := s.self()
	if self == nil {
		return nil, s.unavailable(identity.Name)
	}
	if !self.SecretExposed {
		return &nodev1.EndContactResponse{}, nil
	}
	err := identity.Change(layout.Identity, func(id *identity.Identity) { id.Secret = "" })
	return &nodev1.EndContactResponse{}, err
}

func (s *server) Adopt(ctx context.Context, request *nodev1.AdoptRequest) (*nodev1.AdoptResponse, error) {
	code := s.access().secret
	if err := contact.Verify(connection(ctx), contact.Caller, code, request.GetSeed(), request.GetProof()); err != nil {
		return nil, denied(reason.WrongSecret.New("the code is not this node's"))
	}
	given, err := seed.Parse(request.GetSeed())
	if err != nil {
		return nil, invalid(err)
	}
	given.Secret, given.Exposed = code, false
	if err := s.api.Adoption.Give(given); err != nil {
		return nil, withStatus(codes.FailedPrecondition, err)
	}
	return &nodev1.AdoptResponse{}, nil
}
