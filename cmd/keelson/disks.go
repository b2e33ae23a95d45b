package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/backups"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/disks"
	"github.com/keelson-os/keelson/cli/inspect"
)

// disksCommand lists a node's disks, and holds the commands that change one.
func disksCommand(g *globals) *cobra.Command {
	list := viewSpec(g, inspect.Disks())
	list.Examples = []string{"keelson disks --node rack-2"}
	cmd := newTable(list)
	cmd.Args = cobra.NoArgs
	wipe := newCommand(spec{
		Use:      "wipe DISK",
		Short:    "Destroy all that a disk holds; give its name, its device or its serial number",
		Examples: []string{"keelson disks wipe sdb --node rack-2"},
		Run:      func(ctx context.Context, args []string) error { return disks.Wipe(ctx, g.conn(), args[0]) },
	})
	cmd.AddCommand(adoptDiskCommand(g), backUpDiskCommand(g), wipe, repairDiskCommand(g))
	cmd.AddCommand(mirrorCommand(g), rebuildCommand(g), useHalfCommand(g))
	return cmd
}

func adoptDiskCommand(g *globals) *cobra.Command {
	var keyFile func() string
	cmd := newCommand(spec{
		Use:      "adopt NAME",
		Short:    "Take over a further disk of a lost or reinstalled node, with its volumes and any etcd data",
		Examples: []string{"keelson disks adopt bulk --node rack-2 --key recovery.json"},
		Run: func(ctx context.Context, args []string) error {
			return disks.Adopt(ctx, g.conn(), args[0], keyFile())
		},
	})
	keyFile = addRecoveryKeyFlag(cmd, g)
	return cmd
}

func backUpDiskCommand(g *globals) *cobra.Command {
	var dir string
	cmd := newCommand(spec{
		Use:      "backup NAME FILE",
		Short:    "Write a backup of the cluster whose etcd data was found on an adopted disk",
		Examples: []string{"keelson disks backup fast cluster.backup"},
		Run: func(ctx context.Context, args []string) error {
			fetch := func(out *os.File) error { return disks.CopyBackup(ctx, g.conn(), out, args[0], dir) }
			return backups.Save(ctx, g.conn(), args[1], fetch)
		},
	})
	cmd.Flags().StringVar(&dir, "from", "", "the directory, if the disk has several with etcd data")
	return cmd
}

func repairDiskCommand(g *globals) *cobra.Command {
	var stray conn.Stray
	cmd := newCommand(spec{
		Use:      "repair FILESYSTEM",
		Short:    "Show and repair the damage to a filesystem that is not mounted: state, data or disk-NAME",
		Examples: []string{"keelson disks repair data --node rack-2", "keelson disks repair state --at 192.0.2.11"},
		Run: func(ctx context.Context, args []string) error {
			return disks.Repair(ctx, g.conn().WithStray(stray), os.Stdout, args[0])
		},
	})
	addStrayFlags(cmd, &stray)
	return cmd
}
