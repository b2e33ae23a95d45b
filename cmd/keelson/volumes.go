package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/restore"
	"github.com/keelson-os/keelson/cli/volumerestore"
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
	return newGroup(group, list, undelete, purge, restoreVolumesCommand(g))
}

func restoreVolumesCommand(g *globals) *cobra.Command {
	var o restore.VolumeOptions
	var keyFile func() string
	const name = "cluster.backup"
	cmd := newTable(tableSpec[volumerestore.Row]{
		Use:   "restore [NAMESPACE/CLAIM]",
		Short: "Bring a claim's volume back from a backup, in a running cluster",
		Long: `It needs the recovery key. The volume takes the place of the claim's present one, which can then be
undeleted, and the claim's pods are restarted. A claim that is gone is made again. The volume goes to the
node that --node names, or else to its own, or to one with room if its own has died.

With --all in place of a claim, it restores each volume whose claim has no data, and leaves the others.`,
		Examples: []string{
			"keelson volumes restore shop/db --from " + name,
			"# Look at the old data beside the present.",
			"keelson volumes restore shop/db --from " + name + " --as shop/db-before",
			"# Go on with a restore that was interrupted, or that had no workers yet.",
			"keelson volumes restore --all --from " + name,
		},
		Header: volumerestore.Header,
		Rows: func(ctx context.Context, args []string) ([]volumerestore.Row, error) {
			if o.All == (len(args) > 0) {
				return nil, errors.New("name a claim as NAMESPACE/CLAIM, or else pass --all")
			}
			o.Claim, o.RecoveryKeyFile = optionalArgument(args, 0), keyFile()
			return restore.Volumes(ctx, g.conn(), o)
		},
	})
	flags := cmd.Flags()
	flags.StringVar(&o.Backup, "from", "", `the backup's file, or its name in "keelson backups list"`)
	flags.StringVar(&o.BucketConfig, "s3", "", "read the backup from the bucket of this configuration file")
	flags.StringVar(&o.SignerHash, "authority", "", authorityUsage)
	flags.StringVar(&o.As, "as", "", "make this new claim, as NAMESPACE/NAME, and leave the old one alone")
	flags.BoolVar(&o.All, "all", false, "restore every volume that has not survived")
	flags.StringArrayVar(&o.Place, "place", nil, "with --all, "+placeUsage)
	keyFile = addRecoveryKeyFlag(cmd, g)
	return cmd
}
