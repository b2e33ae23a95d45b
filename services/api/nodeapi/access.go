package nodeapi

import (
	"bytes"
	"context"
	"crypto/tls"
	"slices"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/storage/bootinfo"
)

// access says whom the node obeys at the moment.
type access struct {
	users []membership.User
	// recoveryKey is the public half of the owner's recovery key, or nil.
	recoveryKey []byte
	// secret is what both sides prove in Contact, and cas is what the caller then pins.
	secret string
	cas    []byte
	// adoptable lets anybody try the secret, which is then the console's code.
	adoptable bool
	// rescue allows only the calls that show nothing encrypted. It is set for keys that were found outside
	// encryption, where whoever holds the machine can put their own.
	rescue bool
}

// A startup is what a node knows while it has no identity.
type startup struct {
	// adoptionCode is on the console while the node waits to be adopted. adopted is the seed that it was then given.
	adoptionCode string
	adopted      *seed.Seed
	// bootInfo is the unencrypted note on the system disk that names the owner and the admins.
	bootInfo     bootinfo.Info
	bootInfoRead bool
	// seed is nil unless a usable one has been found.
	seed     *seed.Seed
	services []graph.Status
	// These two may wait for a disk or a TPM, and are called only if their answer matters.
	memberList func() membership.List
	hasTPM     func() bool
}

func (s *server) access() access {
	info, infoRead := s.api.BootInfo.Peek(s.service)
	if self := s.self(); self != nil {
		return memberAccess(self.Identity, s.memberList(), info)
	}
	state := startup{bootInfo: info, bootInfoRead: infoRead, memberList: s.memberList, hasTPM: s.hasTPM}
	state.adoptionCode, state.adopted = s.api.Adoption.State()
	state.services = s.statuses()
	if search, ok := s.api.Seed.Peek(s.service); ok && search.Err == nil {
		state.seed = &search.Seed
	}
	if late := s.api.Adoption.Found(); late != nil {
		state.seed = late
	}
	return state.access()
}

func (s *server) hasTPM() bool {
	return s.api.DiskKeys != nil && s.api.DiskKeys.Keyring.Status().Has.TPM
}

// memberAccess is for a node that has its identity.
func memberAccess(id *identity.Identity, list membership.List, info bootinfo.Info) access {
	return access{
		users:       lastKnownUsers(list, info, id.Owner.Admin),
		recoveryKey: list.Owner(id.Owner).RecoverySigning,
		secret:      id.Secret,
		cas:         id.Trust,
	}
}

func (s startup) access() access {
	switch {
	case s.adopted != nil:
		return access{users: membership.List{}.Users(s.adopted.Owner.Admin), secret: s.adopted.Secret}
	case s.adoptionCode != "":
		return access{secret: s.adoptionCode, adoptable: true}
	case !s.bootInfoRead && !anyHasFailed(s.services, bootInfoService, devicesService):
		// A seed may stay in place for years and name a user who has been revoked, so the boot info comes first.
		return access{}
	case s.seed != nil:
		owner := s.bootInfo.Owner
		if s.bootInfo.Admins == nil {
			owner = s.seed.Owner
		}
		a := s.adminAccess(owner)
		a.secret = s.seedSecret()
		a.rescue = s.hasTPM() // without one, whoever holds the machine can read its disks anyway
		return a
	case s.bootInfo.Owner.Admin != nil && isStranded(s.services):
		a := s.adminAccess(s.bootInfo.Owner)
		a.rescue = true
		return a
	default:
		return access{}
	}
}

// seedSecret is "" for an exposed seed on a node that has had an identity, since only that knows if it has ended.
func (s startup) seedSecret() string {
	if s.seed.Exposed && (s.bootInfo.Admins != nil || s.memberList().Revision != 0) {
		return ""
	}
	return s.seed.ContactSecret()
}

// adminAccess lets in only the admins and the recovery key.
func (s startup) adminAccess(owner seed.Owner) access {
	list := s.memberList()
	a := access{recoveryKey: list.Owner(owner).RecoverySigning}
	for _, user := range lastKnownUsers(list, s.bootInfo, owner.Admin) {
		if user.Role == membership.Admin {
			a.users = append(a.users, user)
		}
	}
	return a
}

// lastKnownUsers returns those of the member list. Without a list it returns the boot info's admins, and without
// those the first user.
func lastKnownUsers(list membership.List, info bootinfo.Info, firstUserKey []byte) []membership.User {
	if list.Revision != 0 || info.Admins == nil {
		return list.Users(firstUserKey)
	}
	var users []membership.User
	for _, admin := range info.Admins {
		users = append(users, membership.User{Name: admin.Name, ID: admin.ID, Key: admin.Key, Role: membership.Admin})
	}
	return users
}

// isStranded reports whether a node with no identity is stuck, rather than on its way to one.
func isStranded(services []graph.Status) bool {
	needed := []string{diskService, stateService, identity.Name}
	return slices.ContainsFunc(graph.RootCauses(services), func(cause graph.Status) bool {
		return slices.Contains(needed, cause.Name) && (cause.LastError != "" || cause.Detail != "")
	})
}

func anyHasFailed(services []graph.Status, names ...string) bool {
	return slices.ContainsFunc(services, func(service graph.Status) bool {
		return slices.Contains(names, service.Name) && service.LastError != ""
	})
}

// recoveryRole is that of the owner's recovery key. No user has it.
const recoveryRole membership.Role = "recovery"

// caller returns the user whose key is in the client's certificate. A stranger has no name.
func (a access) caller(conn tls.ConnectionState) membership.User {
	if len(conn.PeerCertificates) == 0 {
		return membership.User{}
	}
	key := conn.PeerCertificates[0].RawSubjectPublicKeyInfo
	for _, user := range a.users {
		if bytes.Equal(user.Key, key) {
			return user
		}
	}
	if bytes.Equal(key, a.recoveryKey) {
		return membership.User{Name: "the recovery key", Role: recoveryRole}
	}
	return membership.User{}
}

func (s *server) caller(ctx context.Context) membership.User {
	return s.access().caller(connection(ctx))
}

// connection returns the TLS connection that a call came on.
func connection(ctx context.Context) tls.ConnectionState {
	p, _ := peer.FromContext(ctx)
	return p.AuthInfo.(credentials.TLSInfo).State
}
