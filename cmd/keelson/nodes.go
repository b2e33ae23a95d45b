package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/members"
)

func nodesCommand(g *globals) *cobra.Command {
	return newGroup(spec{
		Use:      "nodes",
		Short:    "Manage the cluster's members",
		Examples: []string{"keelson nodes list", "keelson nodes remove rack-3"},
	}, nodesListCommand(g), nodesRolesCommand(g), nodesRemoveCommand(g), nodesReadmitCommand(g), nodesLocateCommand(g))
}

func nodesListCommand(g *globals) *cobra.Command {
	return newTable(tableSpec[members.Member]{
		Use:      "list",
		Short:    "List the members",
		Long:     "It shows what one controller knows, and works even if etcd has no quorum.",
		Examples: []string{"keelson nodes list", "keelson nodes list -o json"},
		Header:   members.Header,
		Rows: func(ctx context.Context, _ []string) ([]members.Member, error) {
			return members.List(ctx, g.conn())
		},
	})
}

func nodesRolesCommand(g *globals) *cobra.Command {
	return newCommand(spec{
		Use:   "roles NODE ROLE...",
		Short: "Make a node a controller, a worker or both, and wait until it is ready",
		Long:  "The roles that you give replace the node's present ones. A node that stops being a worker is drained.",
		Examples: []string{
			"# Make a worker a controller too.",
			"keelson nodes roles rack-2 controller worker",
			"# Keep ordinary pods off a controller.",
			"keelson nodes roles rack-2 controller",
		},
		Run: func(ctx context.Context, args []string) error {
			return members.SetRoles(ctx, g.conn(), args[0], args[1:], newDrainer(g.conn()).ForRoleChange)
		},
	})
}

func nodesRemoveCommand(g *globals) *cobra.Command {
	var o members.RemoveOptions
	cmd := newCommand(spec{
		Use:   "remove NODE",
		Short: "Drain a node, and remove it from the cluster",
		Long: `The node may be dead or alive. Its data stays on its disks, and "keelson nodes readmit" takes it back
with that data. "keelson reset" removes a node and destroys its data too. A removal is refused if etcd would lose
its quorum.`,
		Examples: []string{"keelson nodes remove rack-3"},
		Run: func(ctx context.Context, args []string) error {
			o.Drain = newDrainer(g.conn()).ForRemoval
			return members.Remove(ctx, g.conn(), args[0], o)
		},
	})
	cmd.Flags().BoolVar(&o.Force, "force", false, "do not drain it first")
	return cmd
}

func nodesLocateCommand(g *globals) *cobra.Command {
	return newCommand(spec{
		Use:   "locate ADDRESS...",
		Short: "Tell nodes whose addresses have all changed where the others are",
		Long: `Nodes find each other again as long as one keeps its address. If all have changed at once, give the new
address of each. This home learns the addresses too.`,
		Examples: []string{"keelson nodes locate 192.0.2.21 192.0.2.22 192.0.2.23"},
		Run:      func(ctx context.Context, args []string) error { return members.Locate(ctx, g.conn(), args) },
	})
}
