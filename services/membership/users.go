package membership

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/pki"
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
}

// Users returns them all. Until the first change there is only the owner.
func (r Roster) Users(owner []byte) []User {
	if len(r.Keys.Users) == 0 {
		return []User{{Name: OwnerName, ID: OwnerID, Key: owner, Role: Admin}}
	}
	return r.Keys.Users
}

func newUser(name string, key []byte, role Role) User {
	return User{Name: name, ID: "user-" + strings.ToLower(rand.Text()[:16]), Key: key, Role: role}
}

// WithAdmin returns the users, of whom the one with a key is an admin.
func (r Roster) WithAdmin(owner, key []byte) []User {
	users, holds := r.Users(owner), func(u User) bool { return bytes.Equal(u.Key, key) }
	if i := slices.IndexFunc(users, holds); i >= 0 && users[i].Role == Admin && !users[i].Revoked {
		return users
	}
	return append(slices.DeleteFunc(slices.Clone(users), holds), newUser("admin-"+strings.ToLower(rand.Text()[:6]), key, Admin))
}

// AddUser lets a key in. It may have the name, or the key, of a user who is revoked.
func (s *Store) AddUser(ctx context.Context, owner []byte, name string, key []byte, role Role) error {
	_, badKey := pki.ParsePublicKey(key)
	if err := errors.Join(config.CheckName(name), badKey); err != nil {
		return Refuse(Invalid, "%v", err)
	} else if !role.Includes(Reader) {
		return Refuse(Invalid, "there is no role %.32q; there are: reader, operator, admin", role)
	}
	return s.change(ctx, func(v View) (edit, error) {
		var users []User
		for _, u := range v.Users(owner) {
			switch sameName, sameKey := u.Name == name, bytes.Equal(u.Key, key); {
			case !sameName && !sameKey:
				users = append(users, u)
			case u.Revoked:
			case sameName && sameKey && u.Role == role: // the answer was lost
				return edit{}, nil
			case sameName:
				return edit{}, Refuse(Denied, "there is a user %s; to change the key or the role, revoke that one first", name)
			default:
				return edit{}, Refuse(Denied, "that is the key of %s", u.Name)
			}
		}
		if revoked := slices.IndexFunc(users, func(u User) bool { return u.Revoked }); len(users) >= maxUsers && revoked < 0 {
			return edit{}, Refuse(Denied, "there are %d users, which is the limit", maxUsers)
		} else if len(users) >= maxUsers {
			users = slices.Delete(users, revoked, revoked+1)
		}
		return edit{keys: &Keys{append(users, newUser(name, key, role)), v.Keys.Rotation}}, nil
	})
}

// RevokeUser ends a user's access.
func (s *Store) RevokeUser(ctx context.Context, owner []byte, name string) error {
	return s.change(ctx, func(v View) (edit, error) {
		users := slices.Clone(v.Users(owner))
		i := slices.IndexFunc(users, func(u User) bool { return u.Name == name })
		if i < 0 {
			return edit{}, Refuse(NotFound, `there is no user %.64q; see "keelson users list"`, name)
		}
		users[i].Revoked = true
		if !slices.ContainsFunc(users, func(u User) bool { return u.Role == Admin && !u.Revoked }) {
			return edit{}, Refuse(Unsafe, "%s is the last admin; add another first", name)
		}
		return edit{keys: &Keys{users, v.Keys.Rotation}}, nil
	})
}
