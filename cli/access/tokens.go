package access

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/cli/conn"
)

// TokenHeader names the cells of a [Token].
const TokenHeader = "ID STATE ROLES USED EXPIRES GROUP"

// A Token is a join token without its secret, as "keelson tokens list" prints it.
type Token struct {
	ID string `json:"id"`
	// State is valid, expired, used-up or revoked.
	State   string    `json:"state"`
	Roles   []string  `json:"roles"`
	Used    int32     `json:"used"`
	Uses    int32     `json:"uses"`
	Expires time.Time `json:"expires"`
	Group   string    `json:"group"`
}

// Cells returns the token's line of a table.
func (t Token) Cells() []string {
	used := fmt.Sprintf("%d/%d", t.Used, t.Uses)
	expires := t.Expires.Format(time.RFC3339)
	return []string{t.ID, t.State, strings.Join(t.Roles, ","), used, expires, cmp.Or(t.Group, "-")}
}

// DefaultTokenTTL is how long a token works, unless the user says otherwise.
const DefaultTokenTTL = 24 * time.Hour

// TokenOptions describe a new join token.
type TokenOptions struct {
	// Roles are what a machine joins as.
	Roles []string
	// Group is one of the configuration's groups, or empty.
	Group string
	TTL   time.Duration
	// Uses is how many machines can join with it.
	Uses int32
	// Watched has "keelson status" warn of its end.
	Watched bool
}

// CreateToken makes a join token. The reply is the only place where its secret is ever shown.
func CreateToken(ctx context.Context, cluster conn.Cluster, o TokenOptions) (*nodev1.CreateTokenResponse, error) {
	request := &nodev1.CreateTokenRequest{
		Roles:   o.Roles,
		Group:   strings.ToLower(o.Group),
		Ttl:     durationpb.New(o.TTL),
		Uses:    o.Uses,
		Watched: o.Watched,
	}
	return conn.Call(ctx, cluster, func(ctx context.Context, s *conn.Session) (*nodev1.CreateTokenResponse, error) {
		return s.Cluster().CreateToken(ctx, request)
	})
}

// ListTokens returns the cluster's join tokens. It needs a quorum.
func ListTokens(ctx context.Context, cluster conn.Cluster) ([]Token, error) {
	reply, err := conn.Call(
		ctx,
		cluster,
		func(ctx context.Context, s *conn.Session) (*nodev1.ListTokensResponse, error) {
			return s.Cluster().ListTokens(ctx, &nodev1.ListTokensRequest{})
		},
	)
	if err != nil {
		return nil, err
	}
	var tokens []Token
	for _, t := range reply.GetTokens() {
		tokens = append(tokens, Token{
			ID:      t.GetId(),
			State:   t.GetState(),
			Roles:   t.GetRoles(),
			Used:    t.GetUsed(),
			Uses:    t.GetUses(),
			Expires: t.GetExpires().AsTime(),
			Group:   t.GetGroup(),
		})
	}
	return tokens, nil
}

// RevokeToken ends a token, which is given by its ID or whole. Its secret is never sent. With forget, the status
// does not warn that it has ended.
func RevokeToken(ctx context.Context, cluster conn.Cluster, text string, forget bool) error {
	id := strings.ToLower(strings.TrimSpace(text))
	if whole, err := token.Parse(id); err == nil {
		id = whole.ID
	}
	return cluster.OnController(ctx, conn.Bounded(func(ctx context.Context, s *conn.Session) error {
		_, err := s.Cluster().RevokeToken(ctx, &nodev1.RevokeTokenRequest{Id: id, Forget: forget})
		return err
	}))
}
