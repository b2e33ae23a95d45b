package nodeapi

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/keelson-os/keelson/api/contact"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/storage/bootinfo"
)

// member is a node's identity, decoded for serving.
type member struct {
	*identity.Identity
	leaf pki.Certificate
}

// self returns nil until the node has had a usable identity.
func (s *server) self() *member {
	known := s.member.Load()
	id, ok := s.api.Current.Peek(s.service)
	if !ok && known == nil {
		id, ok = s.api.Identity.Peek(s.service)
	}
	if !ok || known != nil && known.Identity == id {
		return known
	}
	leaf, err := pki.ParseCertificate(id.Credential)
	if err != nil {
		graph.Trouble(s.service, errors.New("the node's key is damaged: "+err.Error()))
		return known
	}
	m := &member{id, leaf}
	s.member.Store(m)
	return m
}

// roster outlasts the services that keep it, and is read from disk before they run, so that a revoked key finds no gap.
func (s *server) roster() membership.List {
	if node, ok := s.api.Peers.Peek(s.service); ok {
		s.book.Store(node.MemberCache)
	}
	if book := s.book.Load(); book != nil {
		return book.View().List
	}
	saved, _ := membership.ListFormat.Load(layout.MemberList) // without one, an admin must still get in
	return saved
}

// access is whom the node obeys at the moment.
type access struct {
	users       []membership.User
	recovery    []byte // a public key, or nil
	secret      string
	authorities []byte
	// adoptable lets anybody try the secret, which is then the console's code.
	adoptable bool
	// rescue is for keys that were found outside encryption, where whoever holds the machine can put their own.
	rescue bool
}

// stranded reports whether a node with no identity is stuck, rather than on its way to it.
func (s *server) stranded() bool {
	all, _ := s.api.Services.Statuses()
	return slices.ContainsFunc(graph.RootCauses(all), func(cause graph.Status) bool {
		return slices.Contains([]string{"disk", "state", "identity"}, cause.Name) && cause.LastError+cause.Detail != ""
	})
}

func (s *server) access() access {
	plate, plateRead := s.api.BootInfo.Peek(s.service)
	if m := s.self(); m != nil {
		roster := s.roster()
		return access{
			users:       lastKnownUsers(roster, plate, m.Owner.Admin),
			recovery:    roster.Owner(m.Owner).RecoverySigning,
			secret:      m.Secret,
			authorities: m.Trust,
		}
	}
	if code, taken := s.api.Adoption.State(); taken != nil {
		return access{users: membership.List{}.Users(taken.Owner.Admin), secret: taken.Secret}
	} else if code != "" {
		return access{secret: code, adoptable: true}
	}
	// A seed may stay where it is for years, so it counts only once the nameplate has had its say.
	if !plateRead && !s.hasFailed("nameplate", "devices") {
		return access{}
	}
	owner, a := plate.Owner, access{rescue: true}
	if search, ok := s.api.Seed.Peek(s.service); ok && search.Err == nil {
		a.secret, a.rescue = search.Seed.Secret, s.api.DiskKeys != nil && s.api.DiskKeys.Keys.Status().Has.TPM
		if plate.Admins == nil {
			owner = search.Seed.Owner
		}
	} else if plate.Owner.Admin == nil || !s.stranded() {
		return access{}
	}
	roster := s.roster()
	a.users, a.recovery = lastKnownUsers(roster, plate, owner.Admin), roster.Owner(owner).RecoverySigning
	a.users = slices.DeleteFunc(
		slices.Clone(a.users),
		func(u membership.User) bool { return u.Role != membership.Admin },
	)
	return a
}

// lastKnownUsers returns those of the roster, or without one the nameplate's admins, or else the first user.
func lastKnownUsers(roster membership.List, plate bootinfo.Info, first []byte) (users []membership.User) {
	if roster.Revision != 0 || plate.Admins == nil {
		return roster.Users(first)
	}
	for _, a := range plate.Admins {
		users = append(users, membership.User{Name: a.Name, ID: a.ID, Key: a.Key, Role: membership.Admin})
	}
	return users
}

func (s *server) hasFailed(names ...string) bool {
	all, _ := s.api.Services.Statuses()
	return slices.ContainsFunc(
		all,
		func(s graph.Status) bool { return slices.Contains(names, s.Name) && s.LastError != "" },
	)
}

// owner returns the owner's newest keys. It is for a node that has its identity.
func (s *server) owner() seed.Owner { return s.roster().Owner(s.self().Owner) }

// recoveryRole is no user's.
const recoveryRole membership.Role = "recovery"

// caller returns a user with no name for a stranger.
func (a access) caller(conn tls.ConnectionState) membership.User {
	if len(conn.PeerCertificates) == 0 {
		return membership.User{}
	}
	key := conn.PeerCertificates[0].RawSubjectPublicKeyInfo
	if i := slices.IndexFunc(a.users, func(u membership.User) bool { return bytes.Equal(u.Key, key) }); i >= 0 {
		return a.users[i]
	} else if bytes.Equal(key, a.recovery) {
		return membership.User{Name: "the recovery key", Role: recoveryRole}
	}
	return membership.User{}
}

func (s *server) caller(ctx context.Context) membership.User {
	return s.access().caller(connection(ctx))
}

func (s *server) tlsConfig() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		// A caller is its key. Who signed its certificate, and when, does not matter.
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			if m := s.self(); m != nil {
				return new(m.leaf.TLS()), nil
			}
			return new(s.temporary.TLS()), nil
		},
		VerifyConnection: func(conn tls.ConnectionState) error {
			if a := s.access(); !a.adoptable && a.caller(conn).Name == "" { // one who is revoked gets in, to be told so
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

func (s *server) Contact(ctx context.Context, request *nodev1.ContactRequest) (*nodev1.ContactResponse, error) {
	a, conn := s.access(), connection(ctx)
	if err := contact.Verify(conn, contact.Caller, a.secret, nil, request.GetProof()); err != nil {
		return nil, denied(reason.WrongSecret.New("the secret or code is not this node's"))
	}
	proof, err := contact.Prove(conn, contact.Node, a.secret, a.authorities)
	return &nodev1.ContactResponse{Proof: proof, Authorities: a.authorities}, err
}

func (s *server) Adopt(ctx context.Context, request *nodev1.AdoptRequest) (*nodev1.AdoptResponse, error) {
	a := s.access()
	if err := contact.Verify(
		connection(ctx),
		contact.Caller,
		a.secret,
		request.GetSeed(),
		request.GetProof(),
	); err != nil {
		return nil, denied(reason.WrongSecret.New("the code is not this node's"))
	}
	parsed, err := seed.Parse(request.GetSeed())
	if err != nil {
		return nil, withStatus(codes.InvalidArgument, err)
	}
	parsed.Secret = a.secret
	if err := s.api.Adoption.Give(parsed); err != nil {
		return nil, withStatus(codes.FailedPrecondition, err)
	}
	return &nodev1.AdoptResponse{}, nil
}
