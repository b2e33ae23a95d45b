package nodeapi

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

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

func (c clusterServer) CreateToken(
	ctx context.Context, request *nodev1.CreateTokenRequest,
) (*nodev1.CreateTokenResponse, error) {
	if err := c.checkGroup(ctx, request.GetGroup()); err != nil {
		return nil, err
	}
	store, err := c.memberStore()
	if err != nil {
		return nil, err
	}
	ca, err := pki.Trust(c.self().Trust)
	if err != nil {
		return nil, err
	}
	view, err := c.view()
	if err != nil {
		return nil, err
	}
	controllers := controllerAddresses(view)
	if len(controllers) == 0 {
		return nil, c.unavailable(addressService)
	}
	controllers = joinAddresses(c.assignment().Names.Endpoint, controllers)
	created, secret, err := store.CreateToken(ctx, membership.TokenRequest{
		Creator: c.caller(ctx).ID,
		Roles:   request.GetRoles(),
		Group:   request.GetGroup(),
		TTL:     request.GetTtl().AsDuration(),
		Uses:    int(request.GetUses()),
		Watched: request.GetWatched(),
	})
	if err != nil {
		return nil, toStatus(err)
	}
	text := token.Token{ID: created.ID, Secret: secret, Authority: token.Hash(ca.Certificate)}.Text()
	return &nodev1.CreateTokenResponse{Token: toToken(created), Text: text, Controllers: controllers}, nil
}

// controllerAddresses returns those at which a machine can join.
func controllerAddresses(view membership.View) []string {
	var addresses []string
	for _, m := range view.Where((*membership.Member).RunsControlPlane) {
		if record := view.Records[m.Name]; record != nil {
			addresses = append(addresses, record.Address.String())
		}
	}
	return addresses
}

// checkGroup refuses a group that the configuration in force does not have. It accepts "".
func (c clusterServer) checkGroup(ctx context.Context, group string) error {
	if group == "" {
		return nil
	}
	if err := config.CheckName(group); err != nil {
		return invalid(err)
	}
	store, err := c.configStore()
	if err != nil {
		return err
	}
	inForce, err := store.InForce(ctx)
	if err != nil {
		return toStatus(err)
	}
	if _, known := inForce.Cluster.Groups[group]; !known {
		return status.Errorf(codes.NotFound, "the configuration has no group %s", group)
	}
	return nil
}

func (c clusterServer) ListTokens(
	ctx context.Context, _ *nodev1.ListTokensRequest,
) (*nodev1.ListTokensResponse, error) {
	store, err := c.memberStore()
	if err != nil {
		return nil, err
	}
	tokens, err := store.Tokens(ctx)
	if err != nil {
		return nil, toStatus(err)
	}
	reply := &nodev1.ListTokensResponse{}
	for _, t := range tokens {
		reply.Tokens = append(reply.Tokens, toToken(t))
	}
	return reply, nil
}

func (c clusterServer) RevokeToken(
	ctx context.Context, request *nodev1.RevokeTokenRequest,
) (*nodev1.RevokeTokenResponse, error) {
	store, err := c.memberStore()
	if err != nil {
		return nil, err
	}
	if request.GetForget() {
		return &nodev1.RevokeTokenResponse{}, toStatus(store.ForgetToken(ctx, request.GetId()))
	}
	return &nodev1.RevokeTokenResponse{}, toStatus(store.RevokeToken(ctx, request.GetId()))
}

// tokenWarnings is silent on workers, so that a large cluster does not repeat them for each.
func tokenWarnings(view membership.View, now time.Time) []condition {
	if self := view.Members[view.Self]; self == nil || !self.InEtcd() || view.Refused() != nil {
		return nil
	}
	var found []condition
	for _, err := range view.Keys.TokenWarnings(now) {
		found = append(found, condition{code: reason.Of(err), message: err.Error()})
	}
	return found
}
