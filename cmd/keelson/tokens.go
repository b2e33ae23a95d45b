package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/access"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/provision"
)

func tokensCommand(g *globals) *cobra.Command {
	return newGroup(spec{
		Use:      "tokens",
		Short:    "Manage the tokens with which machines join",
		Examples: []string{"keelson tokens create", "keelson tokens list"},
	}, tokensCreateCommand(g), tokensListCommand(g), tokensRevokeCommand(g))
}

func tokensCreateCommand(g *globals) *cobra.Command {
	o := access.TokenOptions{TTL: access.DefaultTokenTTL}
	var asSeed bool
	var name string
	cmd := newCommand(spec{
		Use:   "create",
		Short: "Print a new token",
		Long:  "The token is shown only this once. Anybody who has it can join a machine to the cluster.",
		Examples: []string{
			"keelson tokens create",
			"# Print a seed with which 20 machines can join, within a week.",
			"keelson tokens create --uses 20 --ttl 7d --group storage --seed",
		},
		Run: func(ctx context.Context, _ []string) error {
			if asSeed || name != "" {
				return printJoinSeed(ctx, g.conn(), o, strings.ToLower(name))
			}
			token, err := access.CreateToken(ctx, g.conn(), o)
			if err != nil {
				return err
			}
			_, err = fmt.Println(token.GetText())
			return err
		},
	})
	flags := cmd.Flags()
	flags.StringSliceVar(
		&o.Roles,
		"roles",
		[]string{config.Worker},
		"what a machine joins as: controller, worker or controller,worker",
	)
	flags.Var((*duration)(&o.TTL), "ttl", "how long it works, up to 365d")
	flags.Int32Var(&o.Uses, "uses", 1, "how many machines can join with it")
	flags.StringVar(&o.Group, "group", "", "put the machines in this group of the configuration")
	flags.BoolVar(&asSeed, "seed", false, "print a whole seed, for the file keelson-seed.json")
	flags.StringVar(&name, "name", "", "print a seed for a node with this name")
	return cmd
}

// printJoinSeed prints a seed with a new token: for the named node, or with no name for any.
func printJoinSeed(ctx context.Context, cluster conn.Cluster, o access.TokenOptions, name string) error {
	if name != "" {
		if err := config.CheckName(name); err != nil {
			return err
		}
	}
	token, err := access.CreateToken(ctx, cluster, o)
	if err != nil {
		return err
	}
	seed, err := provision.JoinSeed(cluster.Home, name, "", token, config.File{})
	if err != nil {
		return err
	}
	_, err = fmt.Printf("%s\n", seed)
	return err
}

func tokensListCommand(g *globals) *cobra.Command {
	return newTable(tableSpec[access.Token]{
		Use:      "list",
		Short:    "List the tokens, without their secrets",
		Examples: []string{"keelson tokens list"},
		Header:   access.TokenHeader,
		Rows: func(ctx context.Context, _ []string) ([]access.Token, error) {
			return access.ListTokens(ctx, g.conn())
		},
	})
}

func tokensRevokeCommand(g *globals) *cobra.Command {
	var forget bool
	cmd := newCommand(spec{
		Use:      "revoke ID",
		Short:    "Revoke a token",
		Long:     `Give its ID from "keelson tokens list", or the whole token. Nodes that have joined with it stay.`,
		Examples: []string{"keelson tokens revoke abcd2345"},
		Run: func(ctx context.Context, args []string) error {
			return access.RevokeToken(ctx, g.conn(), args[0], forget)
		},
	})
	cmd.Flags().BoolVar(&forget, "forget", false, `no machine needs it any more, so "keelson status" is not to warn`)
	return cmd
}
