package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/backups"
)

// exitPartial is the exit status for a backup that is sound, but lacks volumes.
const exitPartial = 3

func backupCommand(g *globals) *cobra.Command {
	var noVolumes bool
	cmd := newCommand(spec{
		Use:   "backup FILE",
		Short: "Take a backup of the cluster and its volumes, and write it to a file",
		Long: `A backup holds the cluster's objects, keys and configuration, and the data in its local volumes. Only the
recovery key opens it. A pod is paused while its last changes are copied, so that its volumes are captured at one
instant. The pause grows with the size of the files that it is writing to.

If a volume cannot be captured, the file is still saved. The command names the volume, and exits with 3.`,
		Examples: []string{
			"keelson backup cluster.backup",
			"# Save only the objects, keys and configuration. No pod is paused.",
			"keelson backup state.backup --no-volumes",
		},
		Run: func(ctx context.Context, args []string) error {
			if noVolumes {
				return backups.TakeState(ctx, g.conn(), args[0])
			}
			return backups.Take(ctx, g.conn(), args[0])
		},
	})
	cmd.Flags().BoolVar(&noVolumes, "no-volumes", false, "leave out the data in volumes")
	return cmd
}

func backupsCommand(g *globals) *cobra.Command {
	return newGroup(spec{
		Use:      "backups",
		Short:    "List, fetch, verify and delete backups",
		Examples: []string{"keelson backups list"},
	}, backupsListCommand(g), backupsFetchCommand(g), backupsVerifyCommand(g), backupsDeleteCommand(g))
}

func backupsListCommand(g *globals) *cobra.Command {
	var place backups.Place
	cmd := newTable(tableSpec[backups.Backup]{
		Use:   "list",
		Short: "List the scheduled and the kept backups, oldest first",
		Long: `A kept backup was taken before a risky step, which KEPT names. It stays until you delete it.
SIZE is that of the cluster's state. Only backups in the bucket have VOLUMES.`,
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
		Long:     "With --s3, the file has the backup's volumes too. A node keeps only the cluster's state.",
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

func backupsVerifyCommand(g *globals) *cobra.Command {
	var from backups.Source
	var keyFile func() string
	cmd := newTable(tableSpec[backups.Verified]{
		Use:   "verify FILE",
		Short: "Read a whole backup with the recovery key, and restore nothing",
		Long: `FILE is a backup's file, or its name in "keelson backups list". The command decrypts and checks the
cluster's state and every file of every volume, and prints a line for each volume.

It exits with 1 if anything is damaged or missing, and with 3 if the backup is sound, but partial or unfinished.`,
		Examples: []string{
			"keelson backups verify cluster.backup",
			"keelson backups verify keelson-abcd2345-0fgh2345-20260101T060000Z.backup --s3 cluster.yaml",
		},
		Header: backups.VerifiedHeader,
		Rows: func(ctx context.Context, args []string) ([]backups.Verified, error) {
			from.Backup, from.RecoveryKeyFile = args[0], keyFile()
			return backups.Verify(ctx, g.conn(), from)
		},
	})
	flags := cmd.Flags()
	flags.StringVar(&from.BucketConfig, "s3", "", "use the bucket of this configuration file, which needs no cluster")
	flags.StringVar(&from.SignerHash, "authority", "", authorityUsage)
	keyFile = addRecoveryKeyFlag(cmd, g)
	return cmd
}

func backupsDeleteCommand(g *globals) *cobra.Command {
	var place backups.Place
	cmd := newCommand(spec{
		Use:   "delete NAME...",
		Short: "Delete backups for good",
		Long: `It deletes every node's copy. A copy in the bucket is deleted only with --s3, together with the data of
volumes that no other backup uses.`,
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
