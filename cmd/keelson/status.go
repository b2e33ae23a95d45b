package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/dashboard"
	"github.com/keelson-os/keelson/cli/nodestatus"
	"github.com/keelson-os/keelson/cli/ui"
)

func statusCommand(g *globals) *cobra.Command {
	var stray conn.Stray
	cmd := newTable(tableSpec[nodestatus.Row]{
		Use:   "status",
		Short: "Show each node, what is wrong with it, and what to do",
		Long: `Each problem and warning has a reason code, which scripts can act on. The command fails if a node
does not answer, but not if a node answers that it is not ready.`,
		Examples: []string{"keelson status", "keelson status --node worker-1 -o json"},
		Header:   nodestatus.Header,
		Rows: func(ctx context.Context, _ []string) ([]nodestatus.Row, error) {
			return nodestatus.List(ctx, g.conn().WithStray(stray))
		},
	})
	addStrayFlags(cmd, &stray)
	return cmd
}

func dashboardCommand(g *globals) *cobra.Command {
	return newCommand(spec{
		Use:      "dashboard",
		Short:    "Watch the cluster live; away from a terminal, print one view",
		Long:     "The arrow keys pick the node whose services are shown, and q quits.",
		Examples: []string{"keelson dashboard"},
		Run: func(ctx context.Context, _ []string) error {
			if ui.IsTerminal(os.Stdin) && ui.IsTerminal(os.Stdout) {
				return dashboard.Run(ctx, g.conn())
			}
			return dashboard.Print(ctx, g.conn(), os.Stdout)
		},
	})
}
