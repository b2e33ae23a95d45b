package membership

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/pki"
)

// maxUsers counts the revoked too. At the limit, the oldest of those makes room.
const maxUsers = 500

// A Role is what a user may do. Each includes those before it in [Roles].
type Role string

// The roles.
const (
	Reader   Role = "reader"
	Operator Role = "operator"
	Admin    Role = "admin"
)

// Roles lists them, the least first.
func Roles() []Role { return []Role{Reader, Operator, Admin} }

// Includes is false for what is no role.
func (r Role) Includes(other Role) bool {
	least := slices.Index(Roles(), other)
	return least >= 0 && slices.Index(Roles(), r) >= least
}

// The first user is the owner, whose key is in every node's identity.
const (
	OwnerName = "admin"
	OwnerID   = "owner"
)

// A User is a person's key, or a program's.
type User struct {
	Name string `json:"name"`
	// ID is new each time that a user is added, and is in their certificates for Kubernetes.
	ID string `json:"id"`
	// Key is public, in PKIX DER.
	Key     []byte `json:"key"`
	Role    Role   `json:"role"`
	Revoked bool   `json:"revoked,omitempty"`
	// AddedBy is the name of who added them. The first release did not record that.
	AddedBy string `json:"addedBy,omitempty"`
}

// Users returns them all. Until the first change there is only the owner.
func (r List) Users(owner []byte) []User {
	if len(r.Keys.Users) == 0 {
		return []User{{Name: OwnerName, ID: OwnerID, Key: owner, Role: Admin}}
	}
	return r.Keys.Users
}

// isActive reports whether an ID is that of a user who is not revoked.
func (r List) isActive(id string) bool {
	return slices.ContainsFunc(r.Users(nil), func(u User) bool { return u.ID == id && !u.Revoked })
}

// errCallerRevoked is for a change that a revocation has overtaken.
var errCallerRevoked = Refuse(Denied, "the user who asks has just been revoked")

func newUser(name string, key []byte, role Role, addedBy string) User {
	id := "user-" + strings.ToLower(rand.Text()[:16])
	return User{Name: name, ID: id, Key: key, Role: role, AddedBy: addedBy}
}

// WithAdmin returns the users, of whom the one with a key is an admin.
func (r List) WithAdmin(owner, key []byte) []User {
	users, holds := r.Users(owner), func(u User) bool { return bytes.Equal(u.Key, key) }
	if i := slices.IndexFunc(users, holds); i >= 0 && users[i].Role == Admin && !users[i].Revoked {
		return users
	}
	admin := newUser("admin-"+strings.ToLower(rand.Text()[:6]), key, Admin, "a restore")
	return append(slices.DeleteFunc(slices.Clone(users), holds), admin)
}

// AddUser lets a key in. It may have the name, or the key, of a user who is revoked.
// by is who asks. The recovery key has no ID.
func (s *Store) AddUser(ctx context.Context, owner []byte, by User, name string, key []byte, role Role) error {
	_, badKey := pki.ParsePublicKey(key)
	if err := errors.Join(config.CheckName(name), badKey); err != nil {
		return Refuse(Invalid, "%v", err)
	} else if !role.Includes(Reader) {
		return Refuse(Invalid, "there is no role %.32q; there are: reader, operator, admin", role)
	}
	return s.change(ctx, func(v View) (edit, error) {
		if by.ID != "" && !v.isActive(by.ID) {
			return edit{}, errCallerRevoked
		}
		var users []User
		for _, u := range v.Users(owner) {
			switch sameName, sameKey := u.Name == name, bytes.Equal(u.Key, key); {
			case !sameName && !sameKey:
				users = append(users, u)
			case u.Revoked:
			case sameName && sameKey && u.Role == role: // the answer was lost
				return edit{}, nil
			case sameName:
				return edit{}, Refuse(
					Denied,
					"there is a user %s; to change the key or the role, revoke that one first",
					name,
				)
			default:
				return edit{}, Refuse(Denied, "that is the key of %s", u.Name)
			}
		}
		if revoked := slices.IndexFunc(
			users,
			func(u User) bool { return u.Revoked },
		); len(users) >= maxUsers &&
			revoked < 0 {
			return edit{}, Refuse(Denied, "there are %d users, which is the limit", maxUsers)
		} else if len(
			users,
		) >= maxUsers {
			users = slices.Delete(users, revoked, revoked+1)
		}
		keys := v.Keys
		keys.Users = slices.Concat(users, []User{newUser(name, key, role, by.Name)})
		return edit{keys: &keys}, nil
	})
}

// AddedBy returns the users who are not revoked and whom an admin has added, or may have, or one of those in turn.
func (r List) AddedBy(admin string) (added []User) {
	found := map[string]bool{admin: true}
	for grown := true; grown; {
		grown = false
		for _, u := range r.Keys.Users {
			unrecorded := u.AddedBy == "" && u.ID != OwnerID
			if found[u.Name] || !found[u.AddedBy] && !unrecorded {
				continue
			}
			if found[u.Name], grown = true, true; !u.Revoked {
				added = append(added, u)
			}
		}
	}
	return added
}
