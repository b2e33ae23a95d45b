package nodeapi

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/contact"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/pki"
)

// member is a node's identity, decoded for serving.
type member struct {
	*identity.Identity
	certificate tls.Certificate
}

// self returns nil until the node has had a usable identity.
func (s *server) self() *member {
	known := s.member.Load()
	id, ok := s.api.Identity.Peek(s.service)
	if !ok || known != nil && known.Identity == id {
		return known
	}
	leaf, err := pki.ParseLeaf(id.Credential)
	if err != nil {
		graph.Trouble(s.service, "the node's key is damaged: "+err.Error())
		return known
	}
	m := &member{id, leaf.TLS()}
	s.member.Store(m)
	return m
}

// access is whom the node obeys at the moment.
type access struct {
	admin       []byte // a public key, or nil
	secret      string
	authorities []byte
	// adoptable lets anybody try the secret, which is then the console's code.
	adoptable bool
}

func (s *server) access() access {
	if m := s.self(); m != nil {
		return access{admin: m.Owner.Admin, secret: m.Secret, authorities: m.Trust}
	}
	if code, taken := s.api.Adoption.State(); taken != nil {
		return access{admin: taken.Owner.Admin, secret: taken.Secret}
	} else if code != "" {
		return access{secret: code, adoptable: true}
	}
	if search, ok := s.api.Seed.Peek(s.service); ok && search.Err == nil {
		return access{admin: search.Seed.Owner.Admin, secret: search.Seed.Secret}
	}
	return access{}
}

func (a access) isAdmin(conn tls.ConnectionState) bool {
	return len(conn.PeerCertificates) > 0 && a.admin != nil && bytes.Equal(conn.PeerCertificates[0].RawSubjectPublicKeyInfo, a.admin)
}

func (s *server) tlsConfig() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		// A caller is its key. Who signed its certificate, and when, does not matter.
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			if m := s.self(); m != nil {
				return &m.certificate, nil
			}
			return new(s.temporary.TLS()), nil
		},
		VerifyConnection: func(conn tls.ConnectionState) error {
			if a := s.access(); !a.adoptable && !a.isAdmin(conn) {
				return errors.New("unknown key")
			}
			return nil
		},
	}
}

func connection(ctx context.Context) tls.ConnectionState {
	p, _ := peer.FromContext(ctx)
	return p.AuthInfo.(credentials.TLSInfo).State
}

// authorise is asked for every call, since access changes while connections last.
func (s *server) authorise(ctx context.Context, method string) error {
	a := s.access()
	if a.isAdmin(connection(ctx)) || a.adoptable && (method == nodev1.Node_Contact_FullMethodName || method == nodev1.Node_Adopt_FullMethodName) {
		return nil
	}
	return status.Error(codes.PermissionDenied, "this key is not one of the node's users")
}

func (s *server) guardCall(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	if err := s.authorise(ctx, info.FullMethod); err != nil {
		return nil, err
	}
	return handle(ctx, request)
}

func (s *server) guardStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	if err := s.authorise(stream.Context(), info.FullMethod); err != nil {
		return err
	}
	return handle(service, stream)
}

func (s *server) Contact(ctx context.Context, request *nodev1.ContactRequest) (*nodev1.ContactResponse, error) {
	a, conn := s.access(), connection(ctx)
	if err := contact.Verify(conn, contact.Caller, a.secret, nil, request.GetProof()); err != nil {
		return nil, status.Error(codes.PermissionDenied, "the secret or code is not this node's")
	}
	proof, err := contact.Prove(conn, contact.Node, a.secret, a.authorities)
	return &nodev1.ContactResponse{Proof: proof, Authorities: a.authorities}, err
}

func (s *server) Adopt(ctx context.Context, request *nodev1.AdoptRequest) (*nodev1.AdoptResponse, error) {
	a := s.access()
	if err := contact.Verify(connection(ctx), contact.Caller, a.secret, request.GetSeed(), request.GetProof()); err != nil {
		return nil, status.Error(codes.PermissionDenied, "the code is not this node's")
	}
	parsed, err := seed.Parse(request.GetSeed())
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	parsed.Secret = a.secret
	if err := s.api.Adoption.Give(parsed); err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	return &nodev1.AdoptResponse{}, nil
}
