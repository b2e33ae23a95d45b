package lifecycle

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/access"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/provision"
	"github.com/keelson-os/keelson/cli/wait"
)

// missing returns the names of the machines that are asked for, and do not exist.
func (o Options) missing(existing []string) []string {
	var wanted []string
	if o.ControllersGiven {
		wanted = numbered(config.Controller, o.Controllers)
	}
	wanted = append(wanted, numbered(config.Worker, o.Workers)...)
	return slices.DeleteFunc(wanted, func(name string) bool { return slices.Contains(existing, name) })
}

func numbered(role string, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("%s-%d", role, i+1))
	}
	return names
}

// grow makes the named machines, each with a token of its own, as soon as the cluster can issue one.
func (s startup) grow(ctx context.Context, names []string) error {
	image, err := provision.FindImage(s.options.Image)
	if err != nil {
		return err
	}
	first := s.watches[s.machines.Machines[0].Name]
	first.Enough = func(ctx context.Context) bool { return issuesTokens(ctx, s.cluster, first.Node.Name) }
	if err := wait.Ready(ctx, s.cluster, first); err != nil {
		return conn.Named(first.Node.Name, err)
	}
	known, err := s.cluster.Home.Cluster()
	if err != nil {
		return err
	}
	var plans []localcluster.Plan
	for _, name := range names {
		if _, err := s.cluster.Member(ctx, name); err == nil {
			return fmt.Errorf(`%s has no machine, and is still a member; run "keelson nodes remove %[1]s" first`, name)
		}
		node := known.Node(name)
		node.Secret = rand.Text()
		role, _, _ := strings.Cut(name, "-")
		seed, err := provision.SeedForNewMember(ctx, s.cluster, name, node.Secret, []string{role, config.Worker})
		if err != nil {
			return err
		}
		s.cluster.UI.Progress("Making the disk of " + name)
		known.Put(node)
		plans = append(plans, localcluster.Plan{Name: name, Image: image, Seed: seed})
	}
	// The secrets are saved first, since a machine that cannot join proves itself only with its own.
	if err := s.cluster.Home.Save(known); err != nil {
		return err
	}
	return s.addMachines(ctx, plans)
}

// issuesTokens reports whether the cluster can issue a token, which must name the address of a controller.
func issuesTokens(ctx context.Context, cluster conn.Cluster, firstNode string) bool {
	member, err := cluster.Member(ctx, firstNode)
	if err != nil || member.GetAddress() == "" {
		return false
	}
	_, err = access.ListTokens(ctx, cluster)
	return err == nil
}
