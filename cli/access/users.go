// Package access manages who may use a cluster: its users, and the tokens with which machines join.
package access

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
)

// UserHeader names the cells of a [User].
const UserHeader = "NAME ROLE STATE KEY ADDED-BY"

const (
	roleAdmin   = "admin"
	stateActive = "active"
)

// A User is as "keelson users list" prints one.
type User struct {
	Name string `json:"name"`
	Role string `json:"role"`
	// State is active or revoked.
	State string `json:"state"`
	// Key is the SHA-256 of the public key.
	Key string `json:"key"`
	// AddedBy is empty for the first user, and for those whom the first release added.
	AddedBy string `json:"addedBy"`
}

// Cells returns the user's line of a table.
func (u User) Cells() []string {
	return []string{u.Name, u.Role, u.State, u.Key[:16], ui.OrDash(u.AddedBy)}
}

func toUsers(listed []*nodev1.User) []User {
	var users []User
	for _, u := range listed {
		user := User{
			Name:    u.GetName(),
			Role:    u.GetRole(),
			State:   stateActive,
			Key:     fmt.Sprintf("%x", sha256.Sum256(u.GetPublicKey())),
			AddedBy: u.GetAddedBy(),
		}
		if u.GetRevoked() {
			user.State = "revoked"
		}
		users = append(users, user)
	}
	return users
}

// ListUsers returns all users, including those who are revoked. It needs no quorum.
func ListUsers(ctx context.Context, cluster conn.Cluster) ([]User, error) {
	reply, err := conn.Call(
		ctx,
		cluster,
		func(ctx context.Context, s *conn.Session) (*nodev1.ListUsersResponse, error) {
			return s.ListUsers(ctx, &nodev1.ListUsersRequest{})
		},
	)
	return toUsers(reply.GetUsers()), err
}

// ShowActiveUsers reports a heading as progress, and writes a table of the users who are not revoked.
func ShowActiveUsers(ctx context.Context, cluster conn.Cluster, out io.Writer, heading string) error {
	users, err := ListUsers(ctx, cluster.Whole())
	if err != nil {
		return err
	}
	cluster.UI.Progress(heading)
	return ui.WriteTable(out, UserHeader, slices.DeleteFunc(users, func(u User) bool { return u.State != stateActive }))
}

// AddUser lets a key in, which is in PKIX DER. It returns the file for that user's [Login], which holds no secret.
func AddUser(ctx context.Context, cluster conn.Cluster, name, role string, publicKey []byte) ([]byte, error) {
	request := &nodev1.AddUserRequest{Name: strings.ToLower(name), Role: strings.ToLower(role), PublicKey: publicKey}
	err := cluster.OnController(ctx, conn.Bounded(func(ctx context.Context, s *conn.Session) error {
		_, err := s.Cluster().AddUser(ctx, request)
		return err
	}))
	if err != nil {
		return nil, err
	}
	known, err := cluster.Home.Cluster()
	if err != nil {
		return nil, err
	}
	return state.AccessFormat.Encode(known.Shared())
}

// Login gives the home the cluster in a file from [AddUser], and checks that the cluster knows the home's key.
// Errors call the file by fileName.
func Login(ctx context.Context, cluster conn.Cluster, fileName string, text []byte) error {
	given, err := state.ParseAccess(fileName, text)
	if err != nil {
		return err
	}
	if _, err := pki.Trust([]byte(given.CAs)); err != nil {
		return fmt.Errorf("%s: %w", fileName, err)
	}
	_, err = cluster.Home.Admin()
	if errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf(`this home has no key; "keelson users key" makes one, for an admin to add: %w`, err)
	}
	if err != nil {
		return err
	}
	if err := cluster.Home.Begin(given.Shared()); err != nil {
		return err
	}
	return cluster.OnController(ctx, func(_ context.Context, s *conn.Session) error {
		cluster.UI.Progress(s.Node.Name + " knows this home's key.")
		return nil
	})
}

// RevokeUser ends a user's access. For an admin, it writes a table of the users whom they may have added.
func RevokeUser(ctx context.Context, cluster conn.Cluster, out io.Writer, name string) error {
	name = strings.ToLower(name)
	reply, err := conn.Call(
		ctx,
		cluster,
		func(ctx context.Context, s *conn.Session) (*nodev1.RevokeUserResponse, error) {
			return s.Cluster().RevokeUser(ctx, &nodev1.RevokeUserRequest{Name: name})
		},
	)
	if err != nil {
		return err
	}
	cluster.KeepRevocations(reply.GetRevocations())

	u := cluster.UI
	u.Progress(name + " is revoked.")
	if reply.GetUser() == nil {
		u.Progress(`The controller runs the first release, which ends none of their join tokens. ` +
			`See "keelson tokens list".`)
	}
	if tokens := reply.GetTokens(); len(tokens) > 0 {
		u.Progress("These join tokens have ended too: " + strings.Join(tokens, ", "))
	}
	if reply.GetUser().GetRole() != roleAdmin {
		return nil
	}
	u.Progress(`An admin can copy the cluster's keys. Unless you still trust ` + name + `, run "keelson certs rotate".`)
	if len(reply.GetAdded()) == 0 {
		return nil
	}
	u.Progress("These users keep their access, and " + name + " has added them, or may have:")
	return ui.WriteTable(out, UserHeader, toUsers(reply.GetAdded()))
}
