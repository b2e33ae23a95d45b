package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/storage/keyring"
)

func (c *cli) recoverDisk() *cobra.Command {
	cmd := command(
		"disk",
		"Unlock a node whose TPM no longer opens its disks, and seal them again",
		func(ctx context.Context, _ []string) error {
			key, err := c.recoveryCredential()
			if err != nil {
				return err
			}
			if err := c.findStray(ctx); err != nil {
				return err
			}
			s, err := c.dialStray(ctx, key)
			if err != nil {
				return named(c.stray.address, err)
			}
			defer s.Close()
			return named(
				c.stray.address,
				bounded(
					func(ctx context.Context, s *session) error { return unlock(ctx, s, c.recoveryFile()) },
				)(
					ctx,
					s,
				),
			)
		},
	)
	return c.stray.addTo(c.takesRecoveryKey(cmd))
}

func unlock(ctx context.Context, s *session, keyFile string) error {
	if p := s.status.GetProtection(); !p.GetLocked() {
		return errors.New("its disks are not locked: " + strings.Join(s.status.GetProblems(), "; "))
	} else if p.GetWrappedPassphrase() == nil {
		return errors.New(
			`it was locked before it had an identity, so its disks hold nothing; "keelson reset" clears them`,
		)
	}
	passphrase, err := openPassphrase(keyFile, s.status.GetProtection().GetWrappedPassphrase())
	if err != nil {
		return err
	}
	reply, err := s.Machine().Unlock(ctx, &nodev1.UnlockRequest{Passphrase: passphrase})
	if err == nil {
		progress(
			strings.TrimSuffix(
				"The disks are unlocked, and the node is starting. Warning: "+reply.GetWarning(),
				" Warning: ",
			),
		)
	}
	return err
}

// openPassphrase decrypts what a node has sent, to send it back. A backup is encrypted to the same key, and a
// stolen node must not have one opened by passing it off as a passphrase.
func openPassphrase(keyFile string, wrapped []byte) ([]byte, error) {
	const longest = 128
	passphrase, err := state.Recover(keyFile, wrapped)
	if err != nil {
		return nil, err
	}
	if len(passphrase) > longest {
		return nil, errors.New("what it asks to have decrypted is not a disk's passphrase")
	}
	return passphrase, nil
}

func (c *cli) recoverPassphrase() *cobra.Command {
	cmd := command(
		"passphrase FILE",
		`Print a node's disk passphrase, from what "cryptsetup token export --token-id 2" prints for its state partition or a further disk`,
		func(_ context.Context, args []string) error {
			exported, err := readSmall(args[0])
			if err != nil {
				return err
			}
			secret, err := keyring.Wrapped(exported)
			if err == nil {
				secret, err = state.Recover(c.recoveryFile(), secret)
			}
			if err == nil {
				printText(string(secret))
			}
			return named(args[0], err)
		},
	)
	return c.takesRecoveryKey(cmd)
}
