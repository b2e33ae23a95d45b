package main

import (
	"cmp"
	"crypto/tls"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cmd/keelson/home"
)

// takesRecoveryKey gives a command --key.
func (c *cli) takesRecoveryKey(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&c.keyFile, "key", "", "the recovery key (default: keys/recovery.json in the home)")
	return cmd
}

func (c *cli) recoveryFile() string { return cmp.Or(c.keyFile, c.home.RecoveryFile()) }

func (c *cli) recoveryCredential() (tls.Certificate, error) {
	key, err := home.RecoveryCredential(c.recoveryFile())
	return key, unreadableKey(err)
}

func unreadableKey(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("read the recovery key, which --key can name: %w", err)
}
