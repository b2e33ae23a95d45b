package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/volumes"
)

func volumesCommand(g *globals) *cobra.Command {
	const volume = "pvc-0b6a41de-7c1f-4f0e-9d55-3a8e2c917b04"
	list := newTable(tableSpec[volumes.Row]{
		Use:      "list",
		Short:    "List the local volumes: bound, deleted and orphaned",
		Examples: []string{"keelson volumes list"},
		Header:   volumes.Header,
		Rows:     func(ctx context.Context, _ []string) ([]volumes.Row, error) { return volumes.List(ctx, g.conn()) },
	})
	var claim string
	undelete := newCommand(spec{
		Use:   "undelete VOLUME",
		Short: "Bring a deleted or orphaned volume back, with a claim of its old name",
		Examples: []string{
			"keelson volumes undelete " + volume,
			"keelson volumes undelete " + volume + " --as shop/old-data",
		},
		Run: func(ctx context.Context, args []string) error {
			return volumes.Undelete(ctx, g.conn(), args[0], claim)
		},
	})
	undelete.Flags().StringVar(&claim, "as", "", "the claim to make, as NAMESPACE/NAME (default: the volume's last)")
	purge := newCommand(spec{
		Use:      "purge VOLUME",
		Short:    "Erase a deleted or orphaned volume now",
		Examples: []string{"keelson volumes purge " + volume},
		Run:      func(ctx context.Context, args []string) error { return volumes.Purge(ctx, g.conn(), args[0]) },
	})
	group := spec{Use: "volumes", Short: "Manage local volumes", Examples: []string{"keelson volumes list"}}
	return newGroup(group, list, undelete, purge)
}
