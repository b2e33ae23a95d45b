package nodeapi

import (
	"context"
	"errors"

	"google.golang.org/protobuf/types/known/timestamppb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// cluster serves the calls that change the membership.
type cluster struct {
	nodev1.UnimplementedClusterServer
	*server
}

func (c cluster) withStore(use func(*membership.Store) error) error {
	store, ok := c.api.Store.Peek(c.service)
	if !ok {
		return c.unavailable("steward")
	}
	return toStatus(use(store))
}

func toToken(t membership.Token) *nodev1.Token {
	return &nodev1.Token{
		Id:      t.ID,
		Roles:   t.Roles,
		Group:   t.Group,
		Expires: timestamppb.New(t.Expires),
		Uses:    int32(t.Uses),
		Used:    int32(t.Used),
		State:   t.State(),
	}
}

func (c cluster) CreateToken(
	ctx context.Context,
	request *nodev1.CreateTokenRequest,
) (*nodev1.CreateTokenResponse, error) {
	if err := c.checkGroup(ctx, request.GetGroup()); err != nil {
		return nil, err
	}
	reply := &nodev1.CreateTokenResponse{}
	return reply, c.withStore(func(store *membership.Store) error {
		authority, err1 := pki.Trust(c.self().Trust)
		v, err2 := c.view()
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		for _, m := range v.Where(func(m *membership.Member) bool { return m.Controls() && v.Records[m.Name] != nil }) {
			reply.Controllers = append(reply.Controllers, v.Records[m.Name].Address.String())
		}
		if reply.Controllers == nil {
			return c.unavailable("address")
		}
		t, secret, err := store.CreateToken(ctx, c.caller(ctx).ID, request.GetRoles(), request.GetGroup(),
			request.GetTtl().AsDuration(), int(request.GetUses()))
		reply.Token, reply.Text = toToken(
			t,
		), token.Token{
			ID:        t.ID,
			Secret:    secret,
			Authority: token.Hash(authority.Certificate),
		}.Text()
		return err
	})
}

func (c cluster) ListTokens(ctx context.Context, _ *nodev1.ListTokensRequest) (*nodev1.ListTokensResponse, error) {
	reply := &nodev1.ListTokensResponse{}
	return reply, c.withStore(func(store *membership.Store) error {
		all, err := store.Tokens(ctx)
		for _, t := range all {
			reply.Tokens = append(reply.Tokens, toToken(t))
		}
		return err
	})
}

func (c cluster) RevokeToken(
	ctx context.Context,
	request *nodev1.RevokeTokenRequest,
) (*nodev1.RevokeTokenResponse, error) {
	return &nodev1.RevokeTokenResponse{}, c.withStore(
		func(store *membership.Store) error { return store.RevokeToken(ctx, request.GetId()) },
	)
}

func (c cluster) SetRoles(ctx context.Context, request *nodev1.SetRolesRequest) (*nodev1.SetRolesResponse, error) {
	graph.Log(c.service).Info("asked to set roles", "node", request.GetName(), "roles", request.GetRoles())
	return &nodev1.SetRolesResponse{}, c.withStore(
		func(store *membership.Store) error { return store.SetRoles(ctx, request.GetName(), request.GetRoles()) },
	)
}

func (c cluster) RemoveNode(
	ctx context.Context,
	request *nodev1.RemoveNodeRequest,
) (*nodev1.RemoveNodeResponse, error) {
	graph.Log(c.service).Info("asked to remove", "node", request.GetName(), "dryRun", request.GetDryRun())
	return &nodev1.RemoveNodeResponse{}, c.withStore(
		func(store *membership.Store) error { return store.Remove(ctx, request.GetName(), request.GetDryRun()) },
	)
}
