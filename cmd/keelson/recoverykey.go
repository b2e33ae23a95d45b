package main

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/cli/state"
)

// takesRecoveryKey gives a command --key.
func (c *cli) takesRecoveryKey(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&c.keyFile, "key", "", "the recovery key (default: keys/recovery.json in the home)")
	return cmd
}

func (c *cli) recoveryFile() string { return cmp.Or(c.keyFile, c.home.RecoveryFile()) }

func (c *cli) recoveryCredential() (tls.Certificate, error) {
	key, err := state.RecoveryCredential(c.recoveryFile())
	return key, unreadableKey(err)
}

// owner returns the keys for a new cluster, and says where its recovery key is unless that is as it was. The caller holds the lock.
func (c *cli) owner() (seed.Owner, error) {
	if c.inherited != nil {
		return *c.inherited, nil
	}
	_, before := os.Stat(c.home.RecoveryFile())
	owner, err := c.home.Owner()
	switch _, after := os.Stat(c.home.RecoveryFile()); {
	case err != nil || before == nil:
	case after == nil:
		progress(
			"A new recovery key is in " + c.home.RecoveryFile() + ". Keep it offline: it opens every node's disks and backups, and regains access to the cluster.",
		)
	default:
		progress(
			"The recovery key is the one that was moved out of this home. If that is lost, delete " + c.home.RecoveryPublicFile() + " before you found a cluster.",
		)
	}
	return owner, err
}

func unreadableKey(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("read the recovery key, which --key can name: %w", err)
}
