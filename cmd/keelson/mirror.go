package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/disks"
)

func mirrorCommand(g *globals) *cobra.Command {
	var stray conn.Stray
	cmd := newTable(tableSpec[disks.Half]{
		Use:      "mirror",
		Short:    "List the halves of a node's mirrored system disk",
		Examples: []string{"keelson disks mirror --node rack-2", "keelson disks mirror --at 192.0.2.11"},
		Header:   disks.HalvesHeader,
		Rows: func(ctx context.Context, _ []string) ([]disks.Half, error) {
			return disks.Halves(ctx, g.conn().WithStray(stray))
		},
	})
	addStrayFlags(cmd, &stray)
	return cmd
}

func rebuildCommand(g *globals) *cobra.Command {
	return newCommand(spec{
		Use:      "rebuild DISK",
		Short:    "Make a disk the second half of a degraded mirror; give its device or its serial number",
		Examples: []string{"keelson disks rebuild sdb --node rack-2"},
		Run:      func(ctx context.Context, args []string) error { return disks.Rebuild(ctx, g.conn(), args[0]) },
	})
}

func useHalfCommand(g *globals) *cobra.Command {
	var stray conn.Stray
	cmd := newCommand(spec{
		Use:   "use-half DISK",
		Short: "Start a node from a half of its mirror that it has refused",
		Long: `A node refuses a half that is stale, or that it cannot prove to be current. If the other disk is lost,
this command has it go on with that half, as it was when it was last written.`,
		Examples: []string{"keelson disks use-half sda --at 192.0.2.11"},
		Run: func(ctx context.Context, args []string) error {
			return disks.UseHalf(ctx, g.conn().WithStray(stray), args[0])
		},
	})
	addStrayFlags(cmd, &stray)
	return cmd
}
