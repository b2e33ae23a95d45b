package nodeapi

import (
	"context"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/services/membership"
)

func (s *server) ListUsers(context.Context, *nodev1.ListUsersRequest) (*nodev1.ListUsersResponse, error) {
	reply := &nodev1.ListUsersResponse{}
	for _, u := range s.access().users {
		reply.Users = append(reply.Users, &nodev1.User{Name: u.Name, Role: string(u.Role), PublicKey: u.Key, Revoked: u.Revoked})
	}
	return reply, nil
}

func (c cluster) AddUser(ctx context.Context, request *nodev1.AddUserRequest) (*nodev1.AddUserResponse, error) {
	return &nodev1.AddUserResponse{}, c.withStore(func(store *membership.Store) error {
		return store.AddUser(ctx, c.self().Owner.Admin, request.GetName(), request.GetPublicKey(), membership.Role(request.GetRole()))
	})
}

func (c cluster) RevokeUser(ctx context.Context, request *nodev1.RevokeUserRequest) (*nodev1.RevokeUserResponse, error) {
	return &nodev1.RevokeUserResponse{}, c.withStore(func(store *membership.Store) error {
		return store.RevokeUser(ctx, c.self().Owner.Admin, request.GetName())
	})
}
