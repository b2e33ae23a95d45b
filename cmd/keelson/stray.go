package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

// A stray is a node that cannot prove who it is, and so is known by its address and the fingerprint on its console.
type stray struct{ address, fingerprint string }

func (s *stray) addTo(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&s.address, "at", "", "the address of a node that cannot read its state")
	cmd.Flags().
		StringVar(&s.fingerprint, "fingerprint", "", "the temporary key on its console, which you are otherwise asked to compare")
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
		err = askUser(
			ctx,
			`Does its console show "temporary key `+shown+`"? [y/N] `,
			"give the temporary key on its console with --fingerprint",
			"y",
			"yes",
		)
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
	node, err := c.target(ctx)
	if errors.Is(err, errWhichNode) {
		return fmt.Errorf("%w, or with --at and the address on its console", err)
	} else if err != nil {
		return err
	}
	if c.stray.address = node.NodeAPI; c.stray.address == "" {
		m, err := c.member(ctx, node.Name)
		c.stray.address = m.Address
		return err
	}
	return nil
}
