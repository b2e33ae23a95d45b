package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/backups"
)

func backupCommand(g *globals) *cobra.Command {
	return newCommand(spec{
		Use:   "backup FILE",
		Short: "Take a backup of the cluster, and write it to a file",
		Long: `A backup holds the cluster's objects, keys and configuration, but not the data in its volumes.
Only the recovery key opens it.`,
		Examples: []string{"keelson backup cluster.backup"},
		Run:      func(ctx context.Context, args []string) error { return backups.Take(ctx, g.conn(), args[0]) },
	})
}

func backupsCommand(g *globals) *cobra.Command {
	return newGroup(spec{
		Use:      "backups",
		Short:    "List, fetch and delete the backups that controllers take by themselves",
		Examples: []string{"keelson backups list"},
	}, backupsListCommand(g), backupsFetchCommand(g), backupsDeleteCommand(g))
}

func backupsListCommand(g *globals) *cobra.Command {
	var place backups.Place
	cmd := newTable(tableSpec[backups.Backup]{
		Use:   "list",
		Short: "List the scheduled and the kept backups, oldest first",
		Long:  "A kept backup was taken before a risky step, which KEPT names. It stays until you delete it.",
		Examples: []string{
			"keelson backups list",
			"# List those in the bucket. This works even if the cluster is gone.",
			"keelson backups list --s3 cluster.yaml",
		},
		Header: backups.Header,
		Rows: func(ctx context.Context, _ []string) ([]backups.Backup, error) {
			return backups.List(ctx, g.conn(), place)
		},
	})
	addPlaceFlags(cmd, &place)
	addPlaceFingerprintFlag(cmd, &place)
	return cmd
}

func backupsFetchCommand(g *globals) *cobra.Command {
	var place backups.Place
	var to string
	cmd := newCommand(spec{
		Use:      "fetch NAME",
		Short:    "Copy a backup to a file, and verify it",
		Examples: []string{"keelson backups fetch keelson-abcd2345-20260101T060000Z.backup --to cluster.backup"},
		Run: func(ctx context.Context, args []string) error {
			return backups.Fetch(ctx, g.conn(), place, args[0], cmp.Or(to, args[0]))
		},
	})
	cmd.Flags().StringVar(&to, "to", "", "the file to write (default: NAME)")
	addPlaceFlags(cmd, &place)
	addPlaceFingerprintFlag(cmd, &place)
	return cmd
}

func backupsDeleteCommand(g *globals) *cobra.Command {
	var place backups.Place
	cmd := newCommand(spec{
		Use:      "delete NAME...",
		Short:    "Delete backups for good",
		Long:     "It deletes every node's copy. A copy in the bucket is deleted only with --s3.",
		Examples: []string{"keelson backups delete keelson-controller-1-upgrade-abcd2345-20260101T060000Z.backup"},
		Run: func(ctx context.Context, names []string) error {
			return backups.Delete(ctx, g.conn(), place, names)
		},
	})
	addPlaceFlags(cmd, &place)
	return cmd
}

func addPlaceFlags(cmd *cobra.Command, place *backups.Place) {
	flags := cmd.Flags()
	flags.StringVar(&place.ConfigFile, "s3", "", "use the bucket of this configuration file, which needs no cluster")
	flags.StringVar(&place.Address, "at", "", "use the machine at this address, such as one that has been removed")
	cmd.MarkFlagsMutuallyExclusive("s3", "at")
}

// addPlaceFingerprintFlag is for the commands that a node serves even without its identity.
func addPlaceFingerprintFlag(cmd *cobra.Command, place *backups.Place) {
	cmd.Flags().StringVar(&place.Fingerprint, "fingerprint", "",
		"with --at, the temporary key on the console of a node that cannot read its identity")
	cmd.MarkFlagsMutuallyExclusive("s3", "fingerprint")
}
