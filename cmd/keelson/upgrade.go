package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/upgrade"
)

func upgradeCommand(g *globals) *cobra.Command {
	var o upgrade.Options
	cmd := newCommand(spec{
		Use:   "upgrade FILE",
		Short: "Upgrade every node, one at a time",
		Long: `It backs up the cluster's state. Then it sends each node the update, drains it, and restarts it into the
new version. Controllers go first. A node that does not become healthy goes back by itself, and the
upgrade stops there. If it is interrupted, run it again to resume.

An unsigned FILE is signed on the way, if this home has the image key. Each node's copy gets the kernel
arguments and module parameters of the configuration. To change only those, give the running version's FILE.`,
		Examples: []string{
			"keelson upgrade keelson-amd64.update",
			"# Try it on one controller first.",
			"keelson upgrade keelson-amd64.update --node controller-2",
		},
		Run: func(ctx context.Context, args []string) error {
			o.Drain = newDrainer(g.conn()).ForRestart
			return upgrade.Run(ctx, g.conn(), args[0], o)
		},
	})
	addUpgradeFlags(cmd, &o)
	return cmd
}

func rollbackCommand(g *globals) *cobra.Command {
	var o upgrade.Options
	cmd := newCommand(spec{
		Use:   "rollback",
		Short: "Take every node back to the version that it ran before",
		Long: `Nodes are drained and restarted one at a time, workers first. It is refused if the earlier version could
not open what the present one has stored.`,
		Examples: []string{"keelson rollback", "keelson rollback --node worker-1"},
		Run: func(ctx context.Context, _ []string) error {
			o.Drain = newDrainer(g.conn()).ForRestart
			return upgrade.Rollback(ctx, g.conn(), o)
		},
	})
	addUpgradeFlags(cmd, &o)
	return cmd
}

func addUpgradeFlags(cmd *cobra.Command, o *upgrade.Options) {
	flags := cmd.Flags()
	flags.BoolVar(&o.Force, "force", false,
		"do not drain, and go ahead even if nodes are not ready or etcd loses its quorum")
	flags.Var((*duration)(&o.Deadline), "deadline",
		"how soon after its start a node must be healthy, or it goes back; 0s is 5m times the cluster's slowdown")
}
