package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/restore"
)

const (
	authorityUsage = "the hash of the CA that signed the backup, if this home has never known that CA"
	placeUsage     = "OLD=NEW: restore the volumes of the node OLD on the node NEW; may be repeated"
)

func restoreCommand(g *globals) *cobra.Command {
	var o restore.Options
	var keyFile func() string
	cmd := newCommand(spec{
		Use:   "restore FILE [ADDRESS] [CODE]",
		Short: "Bring a cluster back from a backup",
		Long: `FILE is a backup's file, or its name in "keelson backups list". It needs the recovery key. Everything
that has changed since the backup is lost, except in volumes that have survived. The others are restored from
the backup, on other nodes if their own do not return.

With ADDRESS and the CODE on its console, it restores on a new machine. With ADDRESS alone, it restores on
a machine that this home's bootstrap image has just installed. With neither, it restores on the cluster's
controller, or on a new local machine if this home has no cluster.`,
		Examples: []string{
			"# Take the cluster back in time.",
			"keelson restore cluster.backup",
			"# Bring a lost cluster back on a new machine.",
			"keelson restore cluster.backup 192.0.2.20 ABCDE-FGHJK-MNPQR-STVWX --key recovery.json",
		},
		Run: func(ctx context.Context, args []string) error {
			// An empty variable in a script must not send the backup to the live controller.
			if slices.Contains(args[1:], "") {
				return errors.New("the address or the code is empty")
			}
			o.Backup, o.Address, o.Code = args[0], optionalArgument(args, 1), optionalArgument(args, 2)
			o.RecoveryKeyFile = keyFile()
			return restore.FromBackup(ctx, g.conn(), os.Stdout, o)
		},
	})
	flags := cmd.Flags()
	flags.StringVar(&o.SignerHash, "authority", "", authorityUsage)
	flags.StringVar(
		&o.Name,
		"name",
		"",
		"the new machine's name (default: that of the controller which took the backup)",
	)
	flags.BoolVar(&o.Force, "force", false,
		"go ahead although other controllers run; they keep their data as a backup, and join again")
	flags.BoolVar(
		&o.Isolate,
		"isolated",
		true,
		"keep a local cluster from reaching the bucket, or anything else outside",
	)
	flags.StringVar(&o.Driver, "driver", "", driverUsage)
	flags.StringVar(&o.BucketConfig, "s3", "", "fetch the backup named FILE from the bucket of this configuration file")
	flags.BoolVar(&o.NoVolumes, "no-volumes", false, "restore only the cluster's state, and leave all volumes")
	flags.BoolVar(&o.OverwriteVolumes, "overwrite-volumes", false,
		"also restore the volumes that have survived; what is replaced can be undeleted")
	flags.StringArrayVar(&o.Place, "place", nil, placeUsage)
	flags.DurationVar(&o.Wait, "wait", 2*time.Minute, "how long nodes get to return before their volumes are moved")
	for _, flag := range []string{"overwrite-volumes", "place", "wait"} {
		cmd.MarkFlagsMutuallyExclusive("no-volumes", flag)
	}
	keyFile = addRecoveryKeyFlag(cmd, g)
	return cmd
}

func optionalArgument(args []string, index int) string {
	if index < len(args) {
		return args[index]
	}
	return ""
}
