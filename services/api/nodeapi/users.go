package nodeapi

import (
	"context"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

func toUser(u membership.User) *nodev1.User {
	return &nodev1.User{Name: u.Name, Role: string(u.Role), PublicKey: u.Key, Revoked: u.Revoked, AddedBy: u.AddedBy}
}

func (s *server) ListUsers(context.Context, *nodev1.ListUsersRequest) (*nodev1.ListUsersResponse, error) {
	reply := &nodev1.ListUsersResponse{}
	for _, u := range s.access().users {
		reply.Users = append(reply.Users, toUser(u))
	}
	return reply, nil
}

func (c cluster) AddUser(ctx context.Context, request *nodev1.AddUserRequest) (*nodev1.AddUserResponse, error) {
	return &nodev1.AddUserResponse{}, c.withStore(func(store *membership.Store) error {
		by := c.caller(ctx)
		if by.Name == "" { // the recovery key has been replaced meanwhile
			return require(by, membership.Admin)
		}
		role := membership.Role(request.GetRole())
		return store.AddUser(ctx, c.self().Owner.Admin, by, request.GetName(), request.GetPublicKey(), role)
	})
}

func (c cluster) RevokeUser(
	ctx context.Context,
	request *nodev1.RevokeUserRequest,
) (*nodev1.RevokeUserResponse, error) {
	reply := &nodev1.RevokeUserResponse{}
	return reply, c.withStore(func(store *membership.Store) error {
		user, tokens, err := store.RevokeUser(ctx, c.self().Owner.Admin, request.GetName())
		if err != nil {
			return err
		}
		user.Revoked = true
		roster := c.roster()
		reply.User, reply.Tokens, reply.Revocations = toUser(user), tokens, revocationsOf(roster)
		if user.Role == membership.Admin {
			for _, added := range roster.AddedBy(user.Name) {
				reply.Added = append(reply.Added, toUser(added))
			}
		}
		return nil
	})
}

func revocationsOf(r membership.List) []byte {
	if r.Keys.Revocations.Empty() {
		return nil
	}
	document, _ := revocation.Format.Encode(r.Keys.Revocations) // it holds only text, bytes and a number
	return document
}
