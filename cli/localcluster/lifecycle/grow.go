package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/localcluster"
)

// findImage returns the one that was named, or else the one beside this command.
func findImage(named string) (string, error) {
	if named != "" {
		return named, nil
	}
	self, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("%w; name an image with --image", err)
	}
	image := filepath.Join(filepath.Dir(self), "keelson-amd64.raw")
	if err := localcluster.CheckImage(image); err != nil {
		return "", fmt.Errorf(`%w; build an image with "make build", or name one with --image`, err)
	}
	return image, nil
}

// missing returns the names of the machines that are asked for, and not there.
func (o upOptions) missing(local *localcluster.Cluster) (names []string) {
	add := func(role string, count int) {
		for i := range count {
			name := fmt.Sprintf("%s-%d", role, i+1)
			if _, err := local.Machine(name); err != nil {
				names = append(names, name)
			}
		}
	}
	if o.counted {
		add(config.Controller, o.controllers)
	}
	add(config.Worker, o.workers)
	return names
}

// grow makes the missing machines, each with a token of its own, as soon as the cluster can give one.
// It watches the first machine meanwhile. The caller holds the lock.
func (c *cli) grow(ctx context.Context, o upOptions, local *localcluster.Cluster, first watch) error {
	image, err := findImage(o.image)
	if err != nil {
		return err
	}
	first.enough = func(ctx context.Context) bool {
		m, err := c.member(ctx, first.node.Name)
		if err == nil {
			_, err = c.listTokens(ctx, nil)
		}
		return err == nil && m.Address != ""
	}
	if err := c.awaitReady(ctx, &first); err != nil {
		return named(first.node.Name, err)
	}
	cluster, err := c.home.Cluster()
	if err != nil {
		return err
	}
	var plans []localcluster.Plan
	for _, name := range o.missing(local) {
		if _, err := c.member(ctx, name); err == nil {
			return fmt.Errorf(`%s has no machine, and is still a member; run "keelson nodes remove %[1]s" first`, name)
		}
		role, _, _ := strings.Cut(name, "-")
		invitation, err := c.invite(ctx, []string{role, config.Worker}, "", invitationTTL, 1)
		if err != nil {
			return err
		}
		progress("Making the disk of " + name)
		node := cluster.Node(name)
		node.Secret = rand.Text()
		seed, err := c.joiningSeed(name, node.Secret, invitation, config.File{})
		if err != nil {
			return err
		}
		cluster.Put(node)
		plans = append(plans, localcluster.Plan{Name: name, Image: image, Seed: seed})
	}
	// The secrets are saved first, since a machine that cannot join is heard only with its own.
	if err := c.home.Save(cluster); err != nil {
		return err
	}
	return local.Add(ctx, plans...)
}
