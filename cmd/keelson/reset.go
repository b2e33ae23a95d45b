package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/reset"
)

func resetCommand(g *globals) *cobra.Command {
	var o reset.Options
	var stray conn.Stray
	cmd := newCommand(spec{
		Use:   "reset",
		Short: "Take a node out of the cluster, destroy its keys and data, and turn it off",
		Long: `It first lists the volumes, backups and disks that would be lost, and asks you to type the node's name.
A reset cannot be undone. Resetting the only node destroys the cluster.`,
		Examples: []string{
			"keelson reset --node rack-3",
			"# Restart it afterwards, so that it can be adopted again.",
			"keelson reset --node rack-3 --reboot",
			"# Reset a node that cannot read its state.",
			"keelson reset --at 192.0.2.13",
		},
		Run: func(ctx context.Context, _ []string) error {
			o.Drain = newDrainer(g.conn()).ForRemoval
			return reset.Node(ctx, g.conn().WithStray(stray), o)
		},
	})
	cmd.Flags().BoolVar(&o.Reboot, "reboot", false, "restart it instead, as a machine that waits to be adopted")
	cmd.Flags().BoolVar(&o.Force, "force", false, "do not drain it, and go ahead even if the cluster cannot be told")
	addStrayFlags(cmd, &stray)
	return cmd
}
