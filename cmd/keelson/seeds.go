package main

import (
	"encoding/json"
	"io"
	"os"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/seed"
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

// joiningSeed returns the seed of a further node, or with no name of any number.
func (c *cli) joiningSeed(name, secret string, invitation *nodev1.CreateTokenResponse) ([]byte, error) {
	owner, err := c.home.Owner()
	if err != nil {
		return nil, err
	}
	return json.Marshal(seed.Seed{Version: seed.Version, Action: seed.Join, Name: name, Secret: secret, Owner: owner, Token: invitation.GetText(), Controllers: invitation.GetControllers()})
}
