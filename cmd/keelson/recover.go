package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/access"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/infile"
	"github.com/keelson-os/keelson/cli/keys"
	"github.com/keelson-os/keelson/cli/restore"
	"github.com/keelson-os/keelson/cli/ui"
)

func recoverCommand(g *globals) *cobra.Command {
	return newGroup(spec{
		Use:      "recover",
		Short:    "Recover from lost keys, locked disks or a lost quorum",
		Examples: []string{"keelson recover access --key recovery.json", "keelson recover quorum"},
	}, recoverAccessCommand(g), recoverDiskCommand(g), recoverPassphraseCommand(g), recoverQuorumCommand(g))
}

func recoverAccessCommand(g *globals) *cobra.Command {
	var o access.RecoverOptions
	var keyFile func() string
	cmd := newCommand(spec{
		Use:      "access",
		Short:    "Use the recovery key to make this home an admin",
		Long:     "It makes a new key for this home, and adds it to the cluster. Revoke the lost keys afterwards.",
		Examples: []string{"keelson recover access --key recovery.json --address 192.0.2.10"},
		Run: func(ctx context.Context, _ []string) error {
			o.RecoveryKeyFile = keyFile()
			return access.Recover(ctx, g.home, g.ui(), o)
		},
	})
	cmd.Flags().StringVar(&o.Address, "address", "", "a controller's address, if the home knows none that answers")
	cmd.Flags().StringVar(&o.Name, "name", "", "the new admin's name (default: a random one)")
	keyFile = addRecoveryKeyFlag(cmd, g)
	return cmd
}

func recoverDiskCommand(g *globals) *cobra.Command {
	var stray conn.Stray
	var keyFile func() string
	cmd := newCommand(spec{
		Use:   "disk",
		Short: "Unlock a node whose TPM no longer opens its disks, and seal them again",
		Long: `It needs the recovery key. A locked node cannot prove who it is, so you must compare the temporary key
on its console, even with --yes.`,
		Examples: []string{
			"keelson recover disk --node rack-2 --key recovery.json",
			"keelson recover disk --at 192.0.2.11 --key recovery.json",
		},
		Run: func(ctx context.Context, _ []string) error {
			return keys.UnlockDisks(ctx, g.conn().WithStray(stray), keyFile())
		},
	})
	addStrayFlags(cmd, &stray)
	keyFile = addRecoveryKeyFlag(cmd, g)
	return cmd
}

func recoverPassphraseCommand(g *globals) *cobra.Command {
	var keyFile func() string
	cmd := newCommand(spec{
		Use:   "passphrase FILE",
		Short: "Print a disk's passphrase, to open the disk on another computer",
		Long: `FILE is what "cryptsetup token export --token-id 2" prints for a node's state partition, or for a further
disk. It needs the recovery key, and no cluster.`,
		Examples: []string{"keelson recover passphrase token.json --key recovery.json"},
		Run: func(_ context.Context, args []string) error {
			token, err := infile.Small(args[0])
			if err != nil {
				return err
			}
			passphrase, err := keys.PassphraseOfToken(keyFile(), token)
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			ui.WriteText(os.Stdout, string(passphrase))
			return nil
		},
	})
	keyFile = addRecoveryKeyFlag(cmd, g)
	return cmd
}

func recoverQuorumCommand(g *globals) *cobra.Command {
	return newCommand(spec{
		Use:   "quorum",
		Short: "Continue from one surviving controller, when too many others are gone for good",
		Long: `The controller with the latest data becomes the only member of etcd. Writes that it had not received are
lost. Every controller that answers is asked first, and the command is refused if one of them may still
have a quorum. Turn off any controller that runs but cannot be reached, or there will be two clusters.`,
		Examples: []string{
			"keelson recover quorum",
			"# Choose the survivor yourself.",
			"keelson recover quorum --node controller-2",
		},
		Run: func(ctx context.Context, _ []string) error { return restore.Quorum(ctx, g.conn()) },
	})
}
