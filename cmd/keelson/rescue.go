package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cmd/keelson/home"
	"github.com/keelson-os/keelson/storage/keyring"
)

// A stray is a node that cannot prove who it is, and so is known by its address and the fingerprint on its console.
type stray struct{ address, fingerprint string }

func (s *stray) addTo(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&s.address, "at", "", "the address of a node that cannot read its state")
	cmd.Flags().StringVar(&s.fingerprint, "fingerprint", "", "the temporary key on its console, which you are otherwise asked to compare")
	return cmd
}

// dialStray never takes --yes for the comparison: an impostor could be handed a stolen disk's passphrase.
func (c *cli) dialStray(ctx context.Context, key tls.Certificate) (*session, error) {
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	node := nodeAt(c.stray.address, c.stray.address)
	conn, shown, err := client.Unpinned(call, node.NodeAPI, key)
	if err != nil {
		return nil, err
	}
	status, err := conn.Status(call, &nodev1.StatusRequest{})
	switch given := strings.ToLower(strings.Join(strings.Fields(c.stray.fingerprint), "")); {
	case err != nil:
	case status.GetName() != "":
		err = fmt.Errorf("it says that it is %s, and has read its state; reach it with --node", status.GetName())
	case given == "":
		err = askUser(ctx, `Does its console show "temporary key `+shown+`"? [y/N] `, "give the temporary key on its console with --fingerprint", "y", "yes")
	case given != shown:
		err = errors.New("its key does not have that fingerprint; the console shows a new one at each boot")
	}
	if err != nil {
		return nil, errors.Join(plain(err), conn.Close())
	}
	return &session{Client: conn, node: node, status: status}, nil
}

func (c *cli) onStray(ctx context.Context, use func(context.Context, *session) error) error {
	user, err := c.home.Admin()
	if err != nil {
		return err
	}
	s, err := c.dialStray(ctx, user)
	if err == nil {
		defer s.Close()
		err = use(ctx, s)
	}
	return named(c.stray.address, err)
}

// findStray takes the address of --node, or of a home's only node, unless one is given.
func (c *cli) findStray(ctx context.Context) error {
	if c.stray.address != "" {
		return nil
	}
	nodes, err := c.targets(ctx)
	if err == nil && len(nodes) != 1 {
		err = errors.New("say which node, with --node, or with --at and the address on its console")
	}
	if err != nil {
		return err
	}
	if c.stray.address = nodes[0].NodeAPI; c.stray.address == "" {
		m, err := c.member(ctx, nodes[0].Name)
		c.stray.address = m.Address
		return err
	}
	return nil
}

func (c *cli) recoverDisk() *cobra.Command {
	var keyFile string
	cmd := command("disk", "Unlock a node whose TPM no longer opens its disks, and seal them again", func(ctx context.Context, _ []string) error {
		keyFile = cmp.Or(keyFile, c.home.RecoveryFile())
		key, err := home.RecoveryCredential(keyFile)
		if err != nil {
			return fmt.Errorf("read the recovery key, which --key can name: %w", err)
		}
		if err := c.findStray(ctx); err != nil {
			return err
		}
		s, err := c.dialStray(ctx, key)
		if err != nil {
			return named(c.stray.address, err)
		}
		defer s.Close()
		return named(c.stray.address, bounded(func(ctx context.Context, s *session) error { return unlock(ctx, s, keyFile) })(ctx, s))
	})
	cmd.Flags().StringVar(&keyFile, "key", "", recoveryKeyUsage)
	return c.stray.addTo(cmd)
}

func unlock(ctx context.Context, s *session, keyFile string) error {
	if p := s.status.GetProtection(); !p.GetLocked() {
		return errors.New("its disks are not locked: " + strings.Join(s.status.GetProblems(), "; "))
	} else if p.GetWrappedPassphrase() == nil {
		return errors.New(`it was locked before it had an identity, so its disks hold nothing; "keelson reset" clears them`)
	}
	passphrase, err := home.Recover(keyFile, s.status.GetProtection().GetWrappedPassphrase())
	if err != nil {
		return err
	}
	reply, err := s.Machine().Unlock(ctx, &nodev1.UnlockRequest{Passphrase: passphrase})
	if err == nil {
		progress(strings.TrimSuffix("The disks are unlocked, and the node is starting. Warning: "+reply.GetWarning(), " Warning: "))
	}
	return err
}

func (c *cli) recoverPassphrase() *cobra.Command {
	var keyFile string
	cmd := command("passphrase FILE", `Print a node's disk passphrase, from what "cryptsetup token export --token-id 2" prints for its state partition`, func(_ context.Context, args []string) error {
		exported, err := readFile(args[0])
		if err != nil {
			return err
		}
		secret, err := keyring.Wrapped(exported)
		if err == nil {
			secret, err = home.Recover(cmp.Or(keyFile, c.home.RecoveryFile()), secret)
		}
		if err == nil {
			printText(string(secret))
		}
		return named(args[0], err)
	})
	cmd.Flags().StringVar(&keyFile, "key", "", recoveryKeyUsage)
	return cmd
}
