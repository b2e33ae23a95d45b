package nodeapi

import (
	"context"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

func toUser(user membership.User) *nodev1.User {
	return &nodev1.User{
		Name:      user.Name,
		Role:      string(user.Role),
		PublicKey: user.Key,
		Revoked:   user.Revoked,
		AddedBy:   user.AddedBy,
	}
}

func (s *server) ListUsers(context.Context, *nodev1.ListUsersRequest) (*nodev1.ListUsersResponse, error) {
	reply := &nodev1.ListUsersResponse{}
	for _, user := range s.access().users {
		reply.Users = append(reply.Users, toUser(user))
	}
	return reply, nil
}

func (c clusterServer) AddUser(ctx context.Context, request *nodev1.AddUserRequest) (*nodev1.AddUserResponse, error) {
	store, err := c.memberStore()
	if err != nil {
		return nil, err
	}
	by := c.caller(ctx)
	if by.Name == "" { // the recovery key has been replaced since the call was authorised
		return nil, require(by, membership.Admin)
	}
	role := membership.Role(request.GetRole())
	err = store.AddUser(ctx, c.self().Owner.Admin, by, request.GetName(), request.GetPublicKey(), role)
	return &nodev1.AddUserResponse{}, toStatus(err)
}

func (c clusterServer) RevokeUser(
	ctx context.Context, request *nodev1.RevokeUserRequest,
) (*nodev1.RevokeUserResponse, error) {
	store, err := c.memberStore()
	if err != nil {
		return nil, err
	}
	user, tokens, err := store.RevokeUser(ctx, c.self().Owner.Admin, request.GetName())
	if err != nil {
		return nil, toStatus(err)
	}
	user.Revoked = true
	list := c.memberList()
	reply := &nodev1.RevokeUserResponse{User: toUser(user), Tokens: tokens, Revocations: revocationsOf(list)}
	if user.Role == membership.Admin {
		for _, added := range list.AddedBy(user.Name) {
			reply.Added = append(reply.Added, toUser(added))
		}
	}
	return reply, nil
}

// revocationsOf returns the signed list of what the cluster has revoked, or nil while that is nothing.
func revocationsOf(list membership.List) []byte {
	if list.Keys.Revocations.Empty() {
		return nil
	}
	document, _ := revocation.Format.Encode(list.Keys.Revocations) // it holds only text, bytes and a number
	return document
}
