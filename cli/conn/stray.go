package conn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/ui"
)

// A Stray is a node that cannot read its identity, because its disks are locked or damaged. It serves with a
// temporary key, so it is known only by its address and by that key's fingerprint, which its console shows.
type Stray struct {
	Address string
	// Fingerprint may be empty. The user is then asked to compare it.
	Fingerprint string
}

// DialStray connects to the selected stray with a key, which is the user's or the recovery key.
func (c Cluster) DialStray(ctx context.Context, key tls.Certificate) (*Session, error) {
	callCtx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	node := NodeAt(c.Stray.Address, c.Stray.Address)
	conn, fingerprint, err := client.Unpinned(callCtx, node.NodeAPI, key)
	if err != nil {
		return nil, err
	}
	status, err := conn.Status(callCtx, &nodev1.StatusRequest{})
	if err == nil {
		err = c.checkStray(ctx, status, fingerprint)
	}
	if err != nil {
		return nil, errors.Join(Plain(err), conn.Close())
	}
	return &Session{Client: conn, Node: node, LastStatus: status}, nil
}

// checkStray never takes --yes for the comparison: an impostor could be handed a stolen disk's passphrase.
func (c Cluster) checkStray(ctx context.Context, status *nodev1.StatusResponse, fingerprint string) error {
	if name := status.GetName(); name != "" {
		const format = "it says that it is %s, and has read its state, so it is not locked; " +
			"ordinary commands reach it with --node"
		return fmt.Errorf(format, name)
	}
	given := strings.ToLower(strings.Join(strings.Fields(c.Stray.Fingerprint), ""))
	if given == "" {
		return c.UI.Ask(ctx, ui.Question{
			Prompt:     `Does its console show "temporary key ` + fingerprint + `"? [y/N] `,
			NoTerminal: "give the temporary key on its console with --fingerprint",
		})
	}
	if given != fingerprint {
		return errors.New("its key does not have that fingerprint; the console shows a new one at each boot")
	}
	return nil
}

// OnStray calls use with the selected stray.
func (c Cluster) OnStray(ctx context.Context, use Func) error {
	user, err := c.Home.Admin()
	if err != nil {
		return err
	}
	s, err := c.DialStray(ctx, user)
	if err != nil {
		return Named(c.Stray.Address, err)
	}
	defer s.Close()
	return Named(c.Stray.Address, use(ctx, s))
}

// StrayAddress returns the selected stray's address, or else that of the selected node or of the only one.
func (c Cluster) StrayAddress(ctx context.Context) (string, error) {
	if c.Stray.Address != "" {
		return c.Stray.Address, nil
	}
	node, err := c.Target(ctx)
	if errors.Is(err, ErrWhichNode) {
		return "", fmt.Errorf("%w, or with --at and the address on its console", err)
	}
	if err != nil {
		return "", err
	}
	if node.NodeAPI != "" {
		return node.NodeAPI, nil
	}
	m, err := c.Member(ctx, node.Name)
	return m.GetAddress(), err
}
