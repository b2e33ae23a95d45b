package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/state"
)

// nodeAt returns a node by an address, which may have the node API's port.
func nodeAt(name, address string) state.Node {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return state.Node{Name: name}.At(strings.Trim(address, "[]"))
	}
	node := state.Node{Name: name}.At(host)
	node.NodeAPI = address
	return node
}

func (c *cli) adopt() *cobra.Command {
	var name, configFile string
	var roles []string
	cmd := command(
		"adopt ADDRESS [CODE]",
		"Meet the machine that a founding medium installed; or, by the code on its console, found a cluster on one or add it to this",
		func(ctx context.Context, args []string) error {
			if len(args) == 1 && name == "" && configFile == "" && roles == nil {
				return c.meetFounder(ctx, nodeAt("", args[0]))
			} else if len(args) == 1 {
				return errors.New(
					"--name, --config and --roles are for a machine whose console shows a code; give that too",
				)
			}
			if roles != nil && name == "" {
				return errors.New("a further node needs a name; give it one with --name")
			}
			node := nodeAt(strings.ToLower(cmp.Or(name, firstController)), args[0])
			settings, err := readConfig(configFile)
			if err != nil {
				return err
			}
			if err := config.CheckName(node.Name); err != nil {
				return err
			}
			if node.Secret = args[1]; roles == nil {
				node, err = c.found(ctx, node, settings)
			} else {
				err = c.join(ctx, node, roles)
			}
			if err != nil {
				return plain(err)
			}
			progress(node.Name + ": adopted")
			return named(node.Name, c.awaitReady(ctx, &watch{node: node, timeout: startTimeout}))
		},
	)
	cmd.Flags().
		StringVar(&name, "name", "", "the node's name, for good (default for a first node: "+firstController+")")
	cmd.Flags().StringVar(&configFile, "config", "", "a new cluster's configuration")
	cmd.Flags().StringSliceVar(&roles, "roles", nil, "join this home's cluster as a controller, a worker or both")
	cmd.MarkFlagsMutuallyExclusive("config", "roles")
	return cmd
}

// meetFounder waits for a machine that may still be installing, and knows it by the secret of this home's founding medium.
func (c *cli) meetFounder(ctx context.Context, node state.Node) error {
	if _, err := c.home.Cluster(); errors.Is(err, state.ErrNoCluster) {
		return errors.New("this home has made no founding medium; give the code on the machine's console too")
	} else if err != nil {
		return err
	}
	for began, said := time.Now(), ""; node.Name == ""; {
		s, err := c.dial(ctx, node)
		if s.hangUp(); err == nil {
			node.Name, err = s.status.GetName(), errors.New(strings.Join(s.status.GetProblems(), "; "))
		}
		switch {
		case node.Name != "":
		case denied(err), time.Since(began) > startTimeout, !pause(ctx):
			return named(node.NodeAPI, err)
		case plain(err).Error() != said:
			said = plain(err).Error()
			progress("Waiting: " + said)
		}
	}
	if err := c.home.Edit(func(cluster *state.Cluster) { cluster.Put(node) }); err != nil {
		return err
	}
	progress(node.Name + ": adopted")
	return named(node.Name, c.awaitReady(ctx, &watch{node: node, timeout: startTimeout}))
}

// found returns where the node is from then on.
func (c *cli) found(ctx context.Context, node state.Node, settings *config.File) (state.Node, error) {
	unlock, err := c.home.Lock()
	if err != nil {
		return node, err
	}
	defer unlock()
	old, err := c.home.Cluster()
	if err == nil && !old.Awaited() {
		return node, fmt.Errorf(
			"%s already holds a cluster; join it with --roles, or set %s to another folder",
			c.home,
			state.Variable,
		)
	} else if err != nil && !errors.Is(err, state.ErrNoCluster) {
		return node, err
	}
	settings.SetDefaults()
	founding, err := c.foundingSeed(node.Name, rand.Text(), settings)
	if err != nil {
		return node, err
	}
	if err := c.give(ctx, node, func() ([]byte, error) { return founding, nil }); err != nil {
		return node, err
	}
	// The node leaves its leased address at once, for a static one.
	host, _, _ := net.SplitHostPort(node.NodeAPI)
	for _, address := range settings.Node(node.Name).Network.Addresses() {
		if net.ParseIP(host) != nil && !node.Forwarded() && address.Is4() {
			node = node.At(address.String())
			break
		}
	}
	// The secret of a founding medium stays, since a machine that it has installed is met only by that.
	return node, c.home.Save(state.Cluster{Secret: cmp.Or(old.Secret, node.Secret), Nodes: []state.Node{node}})
}

func (c *cli) join(ctx context.Context, node state.Node, roles []string) error {
	err := c.give(ctx, node, func() ([]byte, error) {
		// A node that has its seed cannot be given another name.
		if _, err := c.member(ctx, node.Name); err == nil {
			return nil, fmt.Errorf(
				`the name %s is taken; if that machine is gone, run "keelson nodes remove %[1]s"`,
				node.Name,
			)
		}
		invitation, err := c.invite(ctx, roles, "", invitationTTL, 1)
		if err != nil {
			return nil, err
		}
		return c.joiningSeed(node.Name, rand.Text(), invitation, config.File{})
	})
	if err != nil {
		return err
	}
	return c.home.Edit(func(cluster *state.Cluster) { cluster.Put(node) })
}

// give hands a seed to the node whose code is its Secret. That code then replaces the seed's secret.
func (c *cli) give(ctx context.Context, node state.Node, makeSeed func() ([]byte, error)) error {
	user, err := c.home.Admin()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	conn, _, err := client.Contact(ctx, node.NodeAPI, user, node.Secret)
	if err != nil {
		return err
	}
	defer conn.Close()
	// If an earlier try lost its answer, the node is ours already.
	if status, err := conn.Status(
		ctx,
		&nodev1.StatusRequest{},
	); err == nil &&
		cmp.Or(status.GetName(), node.Name) != node.Name {
		return fmt.Errorf("it has been adopted as %s", status.GetName())
	} else if err == nil {
		return nil
	}
	seed, err := makeSeed()
	if err != nil {
		return err
	}
	return client.Adopt(ctx, node.NodeAPI, user, node.Secret, seed)
}
