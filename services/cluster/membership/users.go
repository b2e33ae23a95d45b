package membership

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/pki"
)

// maxUsers counts revoked users too. At the limit, a new user replaces the oldest of those.
const maxUsers = 500

// A Role is what a user may do. Each includes the ones before it.
type Role string

// The roles of users, the weakest first.
const (
	Reader   Role = "reader"
	Operator Role = "operator"
	Admin    Role = "admin"
)

// Includes reports whether the role allows all that another does. It is false if either is not a role.
func (r Role) Includes(other Role) bool {
	ranked := []Role{Reader, Operator, Admin}
	least := slices.Index(ranked, other)
	return least >= 0 && slices.Index(ranked, r) >= least
}

// The first user is the owner, whose key is in every node's identity.
const (
	OwnerName = "admin"
	OwnerID   = "owner"
)

// A User is a person or a program that may call the node API.
type User struct {
	Name string `json:"name"`
	// ID is new each time that a user is added, and is in their certificates for Kubernetes.
	ID string `json:"id"`
	// Key is the user's public key, in PKIX DER.
	Key     []byte `json:"key"`
	Role    Role   `json:"role"`
	Revoked bool   `json:"revoked,omitempty"`
	// AddedBy is the name of the user who added them. The first release did not record that.
	AddedBy string `json:"addedBy,omitempty"`
}

// Users returns all users, given the owner's public key. Until the first change, the owner is the only one.
func (l List) Users(owner []byte) []User {
	if len(l.Keys.Users) == 0 {
		return []User{{Name: OwnerName, ID: OwnerID, Key: owner, Role: Admin}}
	}
	return l.Keys.Users
}

// isActive reports whether an ID is that of a user who is not revoked.
func (l List) isActive(id string) bool {
	return slices.ContainsFunc(l.Users(nil), func(u User) bool { return u.ID == id && !u.Revoked })
}

// errCallerRevoked refuses a change whose caller was revoked after the node API had let the call in.
var errCallerRevoked = Refuse(Denied, "the user who asks has just been revoked")

func newUser(name string, key []byte, role Role, addedBy string) User {
	return User{
		Name:    name,
		ID:      "user-" + randomText(16),
		Key:     key,
		Role:    role,
		AddedBy: addedBy,
	}
}

func (u User) isActiveAdmin() bool { return u.Role == Admin && !u.Revoked }

// WithAdmin returns the users, changed if need be so that a key is an admin's. It is for whoever restores a backup.
func (l List) WithAdmin(owner, key []byte) []User {
	users := l.Users(owner)
	hasKey := func(u User) bool { return bytes.Equal(u.Key, key) }
	if i := slices.IndexFunc(users, hasKey); i >= 0 && users[i].isActiveAdmin() {
		return users
	}
	others := slices.DeleteFunc(slices.Clone(users), hasKey)
	return append(others, newUser("admin-"+randomText(6), key, Admin, "a restore"))
}

// AddUser gives a key access. The new user replaces a revoked one with the same name or key.
// by is the user who asks. Its ID is empty if that is the holder of the recovery key.
func (s *Store) AddUser(ctx context.Context, owner []byte, by User, name string, key []byte, role Role) error {
	_, badKey := pki.ParsePublicKey(key)
	if err := errors.Join(config.CheckName(name), badKey); err != nil {
		return Refuse(Invalid, "%v", err)
	}
	if !role.Includes(Reader) {
		return Refuse(Invalid, "there is no role %.32q; there are: reader, operator, admin", role)
	}
	return s.change(ctx, func(v View) (edit, error) {
		if by.ID != "" && !v.isActive(by.ID) {
			return edit{}, errCallerRevoked
		}
		users, err := withUser(v.Users(owner), newUser(name, key, role, by.Name))
		if err != nil || users == nil {
			return edit{}, err
		}
		keys := v.Keys
		keys.Users = users
		return edit{keys: &keys}, nil
	})
}

// withUser returns the users with one more. It returns nil if that user is there already, since a caller who has missed
// the answer asks again.
func withUser(old []User, added User) ([]User, error) {
	var users []User
	for _, u := range old {
		sameName, sameKey := u.Name == added.Name, bytes.Equal(u.Key, added.Key)
		switch {
		case !sameName && !sameKey:
			users = append(users, u)
		case u.Revoked: // The new user replaces this one.
		case sameName && sameKey && u.Role == added.Role:
			return nil, nil
		case sameName:
			return nil, Refuse(Denied,
				"there is a user %s; to change the key or the role, revoke that one first", u.Name)
		default:
			return nil, Refuse(Denied, "that is the key of %s", u.Name)
		}
	}
	if len(users) >= maxUsers {
		revoked := slices.IndexFunc(users, func(u User) bool { return u.Revoked })
		if revoked < 0 {
			return nil, Refuse(Denied, "there are %d users, which is the limit", maxUsers)
		}
		users = slices.Delete(users, revoked, revoked+1)
	}
	return append(users, added), nil
}

// AddedBy returns the users whom an admin has added, directly or through others, and who are not revoked.
// It includes those of whom nobody recorded who added them.
func (l List) AddedBy(admin string) []User {
	var added []User
	reached := map[string]bool{admin: true}
	for grown := true; grown; {
		grown = false
		for _, u := range l.Keys.Users {
			unrecorded := u.AddedBy == "" && u.ID != OwnerID
			if reached[u.Name] || (!reached[u.AddedBy] && !unrecorded) {
				continue
			}
			reached[u.Name], grown = true, true
			if !u.Revoked {
				added = append(added, u)
			}
		}
	}
	return added
}
