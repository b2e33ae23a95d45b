package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/state"
)

func (c *cli) recovery() *cobra.Command {
	var address, name string
	access := command(
		"access",
		"Give this home a new admin's key, by the recovery key",
		func(ctx context.Context, _ []string) error {
			key, err := c.recoveryCredential()
			if err != nil {
				return err
			}
			cluster, err := c.home.Cluster()
			if errors.Is(err, state.ErrNoCluster) && address != "" {
				cluster.CAs, err = c.meet(ctx, nodeAt("", address), key)
			} else if errors.Is(err, state.ErrNoCluster) {
				err = errors.New("this home knows no cluster; give a controller's address with --address")
			}
			if err != nil {
				return err
			}
			nodes := cluster.Nodes
			if address != "" {
				nodes = []state.Node{nodeAt("", address)}
			}
			name = cmp.Or(strings.ToLower(name), "admin-"+strings.ToLower(rand.Text()[:6]))
			return c.home.ReplaceUser(func(public []byte) (causes error) {
				for _, node := range nodes {
					found, err := addAdmin(
						ctx,
						node,
						key,
						cluster.CAs,
						&nodev1.AddUserRequest{Name: name, Role: "admin", PublicKey: public},
					)
					if err != nil {
						err = named(cmp.Or(node.Name, address), explainRefusal(err))
						causes = errors.Join(causes, err)
						continue
					}
					progress(`This home is now the admin ` + name + `. Revoke the lost keys: see "keelson users list".`)
					cluster.Put(found)
					return c.home.Save(cluster)
				}
				return cmp.Or(causes, errors.New("this home knows no node; give a controller's address with --address"))
			})
		},
	)
	access.Flags().StringVar(&address, "address", "", "a controller's, if the home knows none that answers")
	access.Flags().StringVar(&name, "name", "", "the new admin's (default: a new one)")
	return group(
		&cobra.Command{Use: "recover", Short: "Get back what is lost"},
		c.takesRecoveryKey(access),
		c.recoverDisk(),
		c.recoverPassphrase(),
		c.recoverQuorum(),
	)
}

// explainRefusal is [plain] for a call that is made with the recovery key.
func explainRefusal(err error) error {
	if err = plain(err); errors.Is(err, errUnknownKey) {
		return errors.New(
			"it does not know this recovery key, which may be another cluster's, or may have been replaced",
		)
	}
	return err
}

// meet returns the authorities of a node that nothing here can vouch for, once the user has compared them with its console.
func (c *cli) meet(ctx context.Context, node state.Node, key tls.Certificate) (string, error) {
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := client.Unverified(call, node.NodeAPI, key)
	if err != nil {
		return "", fmt.Errorf(
			"ask %s, which must be a node of this recovery key's cluster: %w",
			node.NodeAPI,
			explainRefusal(err),
		)
	}
	authority, err := pki.Trust(reply.GetAuthorities())
	if err != nil {
		return "", err
	}
	// Only the one that is shown is pinned.
	return string(
			pki.CertificatesPEM(authority.Certificate),
		), c.confirm(
			ctx,
			fmt.Sprintf(
				`trusts the node, whose console must have shown "authority %.16s"`,
				token.Hash(authority.Certificate),
			),
		)
}

func addAdmin(
	ctx context.Context,
	node state.Node,
	key tls.Certificate,
	authorities string,
	request *nodev1.AddUserRequest,
) (state.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	conn, err := client.New(node.NodeAPI, key, []byte(authorities))
	if err != nil {
		return node, err
	}
	s, err := begin(ctx, conn, node)
	if err != nil {
		return node, err
	}
	defer s.Close()
	node.Name = s.status.GetName()
	_, err = s.Cluster().AddUser(ctx, request)
	return node, err
}
