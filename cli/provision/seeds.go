package main

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/seed"
)

// foundingSeed returns the seed of a cluster's first node.
func (c *cli) foundingSeed(name, secret string, settings *config.File) ([]byte, error) {
	settings, err := foundingSettings(name, settings)
	if err != nil {
		return nil, err
	}
	owner, err := c.owner()
	if err != nil {
		return nil, err
	}
	return json.Marshal(seed.Seed{
		Version: seed.Version,
		Action:  seed.Found,
		Name:    name,
		Secret:  secret,
		Owner:   owner,
		Cluster: settings.Cluster,
		Nodes:   settings.Nodes,
	})
}

// foundingSettings returns a copy with its defaults, unless the named node cannot found a cluster with it.
func foundingSettings(name string, settings *config.File) (_ *config.File, err error) {
	settings = settings.Clone()
	settings.SetDefaults()
	if len(settings.Node(name).Roles) == 1 {
		return nil, fmt.Errorf("%s founds the cluster, and so begins with both roles", name)
	}
	settings.MapSecrets(func(secret config.Secret) config.Secret {
		if secret.Hidden() {
			err = errors.New("the configuration has a mark in place of a secret, and a new cluster holds none")
		}
		return secret
	})
	return settings, err
}

// joiningSeed returns the seed of a further node, or with no name of any number. Of early, only the network settings count.
func (c *cli) joiningSeed(
	name, secret string,
	invitation *nodev1.CreateTokenResponse,
	early config.File,
) ([]byte, error) {
	owner, err := c.home.Inviter()
	if err != nil {
		return nil, err
	}
	return json.Marshal(
		seed.Seed{
			Version:     seed.Version,
			Action:      seed.Join,
			Name:        name,
			Secret:      secret,
			Owner:       owner,
			Token:       invitation.GetText(),
			Controllers: invitation.GetControllers(),
			Cluster:     early.Cluster,
			Nodes:       early.Nodes,
		},
	)
}
