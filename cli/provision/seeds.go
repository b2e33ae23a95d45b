// Package provision turns machines into nodes.
//
// A machine needs a seed: a document that tells it to bootstrap a cluster or to join one, and which keys to trust.
// The seed reaches it on an installer image, or over the network when the user adopts it by the code on its console.
// The installer image of a cluster's first node is called a bootstrap image.
package provision

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/cli/access"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/keys"
	"github.com/keelson-os/keelson/cli/state"
)

// FirstController is the default name of a cluster's first node.
const FirstController = "controller-1"

// Bootstrap describes a cluster's first node.
type Bootstrap struct {
	Name string
	// Secret is what the node proves itself with, until the home has pinned the cluster's CAs.
	Secret string
	Config *config.File
	// Owner, unless it is nil, takes the place of the home's keys. A restore uses the backup's owner.
	Owner *seed.Owner
	// Exposed makes a seed that others may come to read. It holds no password: those stay in the home too.
	Exposed bool
}

// BootstrapSeed returns the seed of a cluster's first node. Unless b has an owner, it makes the owner's keys that
// the home lacks, and the caller holds the home's lock. The add-ons stay in the home, for [SendFirstAddons].
func BootstrapSeed(cluster conn.Cluster, b Bootstrap) ([]byte, error) {
	if err := CheckBootstrapConfig(b.Name, b.Config); err != nil {
		return nil, err
	}
	if b.Owner == nil {
		owner, err := keys.Owner(cluster.Home, cluster.UI)
		if err != nil {
			return nil, err
		}
		b.Owner = &owner
	}
	settings := withDefaults(b.Config)
	addons := settings.Cluster.Addons
	settings.Cluster.Addons = nil
	encoded, later, err := b.encode(settings)
	if err != nil {
		return nil, err
	}
	if err := cluster.Home.SaveFirstAddons(addons); err != nil {
		return nil, err
	}
	return encoded, cluster.Home.SaveFirstConfig(later)
}

// encode returns the seed and, if that lacks a part of the settings, the settings to send later.
func (b Bootstrap) encode(settings *config.File) (encoded []byte, later *config.File, err error) {
	s := seed.Seed{
		Version: seed.Version,
		Action:  seed.Found,
		Name:    b.Name,
		Secret:  b.Secret,
		Exposed: b.Exposed,
		Owner:   *b.Owner,
		Cluster: settings.Cluster,
		Nodes:   settings.Nodes,
	}
	if !b.Exposed {
		encoded, err = json.Marshal(s)
		return encoded, nil, err
	}
	first, err := withoutPasswords(settings, b.Name)
	if err != nil {
		return nil, nil, err
	}
	if !reflect.DeepEqual(first.Documents(), settings.Documents()) {
		later = settings
	}
	s.Cluster, s.Nodes = first.Cluster, first.Nodes
	encoded, err = userData(s)
	return encoded, later, err
}

// CheckBootstrapConfig refuses a configuration with which the named node cannot bootstrap a cluster.
func CheckBootstrapConfig(name string, settings *config.File) error {
	settings = withDefaults(settings)
	if len(settings.Node(name).Roles) == 1 {
		return fmt.Errorf("%s bootstraps the cluster, and so begins with both roles", name)
	}
	hasPlaceholder := false
	note := func(secret config.Secret) config.Secret {
		hasPlaceholder = hasPlaceholder || secret.Hidden()
		return secret
	}
	for _, a := range settings.Cluster.Addons {
		a.MapPlaceholders(note)
	}
	settings.Cluster.Addons = nil // which MapSecrets would parse
	settings.MapSecrets(note)
	if hasPlaceholder {
		return errors.New("the configuration has a placeholder for a secret, and a new cluster holds no secret yet")
	}
	return nil
}

func withDefaults(settings *config.File) *config.File {
	settings = settings.Clone()
	settings.SetDefaults()
	return settings
}

// JoinSeed returns the seed of a further node, or with no name that of any number of them. With no secret it is an
// exposed one, which is worth nothing once its token has ended.
// A node takes only the network settings from early, which it needs before it can ask the cluster.
func JoinSeed(
	home state.Home, name, secret string, token *nodev1.CreateTokenResponse, early config.File,
) ([]byte, error) {
	owner, err := home.Inviter()
	if err != nil {
		return nil, err
	}
	return json.Marshal(joinSeed(owner, name, secret, token, early))
}

func joinSeed(owner seed.Owner, name, secret string, token *nodev1.CreateTokenResponse, early config.File) seed.Seed {
	return seed.Seed{
		Version:     seed.Version,
		Action:      seed.Join,
		Name:        name,
		Secret:      cmp.Or(secret, rand.Text()), // Every release insists on one.
		Exposed:     secret == "",
		Owner:       owner,
		Token:       token.GetText(),
		Controllers: token.GetControllers(),
		Cluster:     early.Cluster,
		Nodes:       early.Nodes,
	}
}

// SeedForNewMember has the cluster issue a token for one machine, and returns a seed with it.
func SeedForNewMember(ctx context.Context, cluster conn.Cluster, name, secret string, roles []string) ([]byte, error) {
	options := access.TokenOptions{Roles: roles, TTL: access.DefaultTokenTTL, Uses: 1}
	token, err := access.CreateToken(ctx, cluster, options)
	if err != nil {
		return nil, err
	}
	return JoinSeed(cluster.Home, name, secret, token, config.File{})
}
