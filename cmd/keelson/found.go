package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/cmd/keelson/home"
	"github.com/keelson-os/keelson/layout"
)

// readConfig returns an empty configuration if path is empty.
func readConfig(path string) (config.Cluster, error) {
	if path == "" {
		return config.Cluster{}, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return config.Cluster{}, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, config.MaxSize+1))
	if err != nil {
		return config.Cluster{}, err
	}
	return config.ParseCluster(path, data)
}

// foundingSeed returns the seed of a cluster's first node.
func (c *cli) foundingSeed(name, secret string, settings config.Cluster) ([]byte, error) {
	owner, err := c.home.Owner()
	if err != nil {
		return nil, err
	}
	settings.SetDefaults()
	return json.Marshal(seed.Seed{Version: seed.Version, Action: seed.Found, Name: name, Secret: secret, Owner: owner, Cluster: settings})
}

func (c *cli) adopt() *cobra.Command {
	var name, configFile string
	cmd := command("adopt ADDRESS CODE", "Found a cluster on a machine whose console shows a code", func(ctx context.Context, args []string) error {
		settings, err := readConfig(configFile)
		if err := errors.Join(err, config.CheckName(name)); err != nil {
			return err
		}
		host, port, err := net.SplitHostPort(args[0])
		if err != nil {
			host, port = strings.Trim(args[0], "[]"), ""
		}
		node := home.Node{Name: name, NodeAPI: net.JoinHostPort(host, cmp.Or(port, strconv.Itoa(client.Port))), Kubernetes: net.JoinHostPort(host, strconv.Itoa(layout.APIServerPort))}
		if err := c.takeIn(ctx, node, args[1], settings); err != nil {
			return plain(err)
		}
		progress(name + ": adopted")
		return c.awaitReady(ctx, &watch{node: node, timeout: startTimeout})
	})
	cmd.Flags().StringVar(&name, "name", firstController, "the node's name, for good")
	cmd.Flags().StringVar(&configFile, "config", "", "the cluster's configuration")
	return cmd
}

func (c *cli) takeIn(ctx context.Context, node home.Node, code string, settings config.Cluster) error {
	unlock, err := c.home.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := c.home.Cluster(); err == nil {
		return fmt.Errorf("%s already holds a cluster; set %s to another folder", c.home, home.Variable)
	} else if !errors.Is(err, home.ErrNoCluster) {
		return err
	}
	// The node replaces the secret with its code.
	encoded, err1 := c.foundingSeed(node.Name, rand.Text(), settings)
	user, err2 := c.home.Admin()
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// If an earlier try lost its answer, the node is ours already.
	conn, _, err := client.Contact(ctx, node.NodeAPI, user, code)
	if err != nil {
		return err
	}
	if s, err := begin(ctx, conn, node); err == nil {
		s.Close()
	} else if err := client.Adopt(ctx, node.NodeAPI, user, code, encoded); err != nil {
		return err
	}
	return c.home.Save(home.Cluster{Secret: code, Nodes: []home.Node{node}})
}
