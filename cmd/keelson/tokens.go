package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/token"
)

const invitationTTL = 24 * time.Hour

type tokenRow struct {
	ID string `json:"id"`
	// State is valid, expired, used-up or revoked.
	State   string    `json:"state"`
	Roles   []string  `json:"roles"`
	Used    int32     `json:"used"`
	Uses    int32     `json:"uses"`
	Expires time.Time `json:"expires"`
	Group   string    `json:"group"`
}

func (r tokenRow) cells() []string {
	return []string{
		r.ID,
		r.State,
		strings.Join(r.Roles, ","),
		fmt.Sprintf("%d/%d", r.Used, r.Uses),
		r.Expires.Format(time.RFC3339),
	}
}

func (c *cli) invite(
	ctx context.Context,
	roles []string,
	group string,
	ttl time.Duration,
	uses int32,
) (reply *nodev1.CreateTokenResponse, err error) {
	err = c.onController(ctx, bounded(func(ctx context.Context, s *session) error {
		reply, err = s.Cluster().
			CreateToken(ctx, &nodev1.CreateTokenRequest{Roles: roles, Group: group, Ttl: durationpb.New(ttl), Uses: uses})
		return err
	}))
	return reply, err
}

func (c *cli) listTokens(ctx context.Context, _ []string) (rows []tokenRow, err error) {
	err = c.onController(ctx, bounded(func(ctx context.Context, s *session) error {
		reply, err := s.Cluster().ListTokens(ctx, &nodev1.ListTokensRequest{})
		for _, t := range reply.GetTokens() {
			rows = append(
				rows,
				tokenRow{
					t.GetId(),
					t.GetState(),
					t.GetRoles(),
					t.GetUsed(),
					t.GetUses(),
					t.GetExpires().AsTime(),
					t.GetGroup(),
				},
			)
		}
		return err
	}))
	return rows, err
}

func (c *cli) tokens() *cobra.Command {
	revoke := command(
		"revoke ID",
		"End a token; nodes that have joined with it stay",
		func(ctx context.Context, args []string) error {
			id := strings.ToLower(strings.TrimSpace(args[0]))
			if whole, err := token.Parse(id); err == nil {
				id = whole.ID
			}
			return c.onController(ctx, bounded(func(ctx context.Context, s *session) error {
				_, err := s.Cluster().RevokeToken(ctx, &nodev1.RevokeTokenRequest{Id: id})
				return err
			}))
		},
	)
	return group(
		&cobra.Command{Use: "tokens", Short: "Manage the tokens with which machines join"},
		c.createToken(),
		revoke,
		report("list", "List the tokens, without their secrets", "ID STATE ROLES USED EXPIRES", c.listTokens),
	)
}

func (c *cli) createToken() *cobra.Command {
	var roles []string
	var uses int32
	var asSeed bool
	var name, group string
	ttl := invitationTTL
	cmd := command("create", "Print a new token", func(ctx context.Context, _ []string) error {
		if name = strings.ToLower(name); name != "" {
			if err := config.CheckName(name); err != nil {
				return err
			}
		}
		invitation, err := c.invite(ctx, roles, strings.ToLower(group), ttl, uses)
		text := []byte(invitation.GetText())
		if err == nil && (asSeed || name != "") {
			text, err = c.joiningSeed(name, rand.Text(), invitation, config.File{})
		}
		if err == nil {
			_, err = fmt.Printf("%s\n", text)
		}
		return err
	})
	cmd.Flags().
		StringSliceVar(&roles, "roles", []string{config.Worker}, "what a machine joins as: controller, worker or both")
	cmd.Flags().Var((*duration)(&ttl), "ttl", "how long it works, up to 365d")
	cmd.Flags().Int32Var(&uses, "uses", 1, "how many machines can join with it")
	cmd.Flags().StringVar(&group, "group", "", "put the machines in this one of the configuration's groups")
	cmd.Flags().BoolVar(&asSeed, "seed", false, "print a whole seed, for the file keelson-seed.json")
	cmd.Flags().StringVar(&name, "name", "", "print a seed for a node with this name")
	return cmd
}
