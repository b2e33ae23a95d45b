package main

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/addonsource"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/provision"
)

type adoptFlags struct {
	name, configFile string
	roles            []string
}

func adoptCommand(g *globals) *cobra.Command {
	var f adoptFlags
	cmd := newCommand(spec{
		Use:   "adopt ADDRESS [CODE]",
		Short: "Take charge of a machine, as a cluster's first node or as a further one",
		Long: `With only an address, it waits for the machine that this home's bootstrap image has installed.
A machine that has no seed shows a code on its console. With that code, the machine bootstraps a new
cluster, or with --roles joins this home's. The command returns when the node is ready.`,
		Examples: []string{
			`# The machine that an image from "keelson media" has installed`,
			"keelson adopt 192.0.2.10",
			"# A new cluster on a machine with no seed",
			"keelson adopt 192.0.2.10 CODE --config cluster.yaml",
			"# A further node",
			"keelson adopt 192.0.2.11 CODE --name rack-2 --roles worker",
		},
		Run: func(ctx context.Context, args []string) error { return f.run(ctx, g.conn(), args) },
	})
	flags := cmd.Flags()
	flags.StringVar(&f.name, "name", "",
		"the node's name, for good (default for a first node: "+provision.FirstController+")")
	flags.StringVar(&f.configFile, "config", "", "a new cluster's configuration")
	flags.StringSliceVar(&f.roles, "roles", nil, "join this home's cluster as a controller, a worker or both")
	cmd.MarkFlagsMutuallyExclusive("config", "roles")
	return cmd
}

func (f *adoptFlags) run(ctx context.Context, cluster conn.Cluster, args []string) error {
	if len(args) == 1 {
		if f.name != "" || f.configFile != "" || f.roles != nil {
			return errors.New("--name, --config and --roles are for a machine whose console shows a code; " +
				"give that too")
		}
		return provision.AdoptInstalled(ctx, cluster, args[0])
	}
	if f.roles != nil && f.name == "" {
		return errors.New("a further node needs a name; give it one with --name")
	}
	node := conn.NodeAt(strings.ToLower(cmp.Or(f.name, provision.FirstController)), args[0])
	node.Secret = args[1]
	if f.roles != nil {
		return provision.AdoptMember(ctx, cluster, node, f.roles)
	}
	settings, err := addonsource.Load(ctx, addonsource.Options{Path: f.configFile, UI: cluster.UI})
	if err != nil {
		return err
	}
	return provision.AdoptFirst(ctx, cluster, node, settings)
}
