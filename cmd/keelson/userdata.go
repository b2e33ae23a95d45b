package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/provision"
	"github.com/keelson-os/keelson/cli/ui"
)

func userDataCommand(g *globals) *cobra.Command {
	var o provision.UserDataOptions
	var cmd *cobra.Command
	cmd = newCommand(spec{
		Use:   "user-data",
		Short: "Print a cloud's user data for a cluster's first node, or with --join for a group of machines",
		Long: `It is a seed that holds none of the configuration's passwords, and fits in 16 KB. Guard it until
the first node is adopted, or until the group's token has ended. After that it is of no use to anybody.`,
		Examples: []string{
			`# One machine bootstraps the cluster. "keelson adopt" then sends its passwords and add-ons.`,
			"keelson user-data --config cluster.yaml",
			"# Any number of workers, for a year",
			"keelson user-data --join --group pool",
			"# Two more controllers, which join through a load balancer",
			"keelson user-data --join --roles controller --uses 2 --ttl 1h --controller api.example.com",
		},
		Run: func(ctx context.Context, _ []string) error {
			forJoining := []string{"roles", "group", "uses", "ttl", "controller"}
			if !o.Join && slices.ContainsFunc(forJoining, cmd.Flags().Changed) {
				return errors.New("--roles, --group, --uses, --ttl and --controller are for user data with --join")
			}
			ttl, uses := o.DefaultLimits()
			if !cmd.Flags().Changed("ttl") {
				o.Token.TTL = ttl
			}
			if !cmd.Flags().Changed("uses") {
				o.Token.Uses = uses
			}
			text, err := provision.UserData(ctx, g.conn(), o)
			if err != nil {
				return err
			}
			if _, err := os.Stdout.Write(text); err != nil {
				return err
			}
			g.ui().Progress(afterUserData(o))
			return nil
		},
	})
	flags := cmd.Flags()
	flags.StringVar(&o.ConfigFile, "config", "", "a new cluster's configuration")
	flags.StringVar(&o.Name, "name", "",
		"the name of the one node that it is for (default: from a Node document, or else from the platform)")
	flags.BoolVar(&o.Join, "join", false, "join this home's cluster")
	flags.StringSliceVar(&o.Token.Roles, "roles", []string{config.Worker},
		"what machines join as: controller, worker or controller,worker")
	flags.StringVar(&o.Token.Group, "group", "", "put the machines that join in this one of the configuration's groups")
	flags.Int32Var(&o.Token.Uses, "uses", 0,
		"how many machines can join (default: a million; for a controller, or with --name, one)")
	flags.Var((*duration)(&o.Token.TTL), "ttl",
		"for how long machines can join, up to 365d (default: 365d; for a controller, or with --name, 24h)")
	flags.Lookup("ttl").DefValue = "0"
	flags.StringSliceVar(&o.Controllers, "controller", nil,
		"a host name or address to join through, such as a load balancer's (default: those that the cluster gives)")
	cmd.MarkFlagsMutuallyExclusive("config", "join")
	return cmd
}

// afterUserData says what to do with user data.
func afterUserData(o provision.UserDataOptions) string {
	if o.AddsControllers() {
		const format = "For %s, whoever reads this can join as a controller, and so get every key of the cluster. " +
			"Guard it like a password."
		return fmt.Sprintf(format, ui.Duration(o.Token.TTL))
	}
	if o.Join {
		return fmt.Sprintf("Machines can join with this for %s. Guard it like a password.", ui.Duration(o.Token.TTL))
	}
	return `Start one machine with this, then run "keelson adopt ADDRESS". Until then, guard it like a password.`
}
