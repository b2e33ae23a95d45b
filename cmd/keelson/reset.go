package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

func (c *cli) reset() *cobra.Command {
	request := &nodev1.ResetRequest{}
	cmd := command(
		"reset",
		"Take a node out of the cluster, destroy its keys and data, and turn it off",
		func(ctx context.Context, _ []string) error {
			return c.onOneNode(ctx, func(ctx context.Context, s *session) error { return c.resetNode(ctx, s, request) })
		},
	)
	cmd.Flags().BoolVar(&request.Reboot, "reboot", false, "restart it instead, as a machine that waits to be adopted")
	cmd.Flags().
		BoolVar(&request.Force, "force", false, "do not drain it, and go ahead even if the cluster cannot be told")
	return c.stray.addTo(cmd)
}

func (c *cli) resetNode(ctx context.Context, s *session, request *nodev1.ResetRequest) error {
	name := s.node.Name
	if s.status.GetProtection() == nil {
		return errors.New(`it runs in namespaces, and has no disks of its own to reset; ` +
			`use "keelson nodes remove" and "keelson vm delete"`)
	}
	c.nameClaimsOfReset(ctx, s)
	nameBackupsOfReset(ctx, s)
	nameDisksOfReset(ctx, s)
	if members, _ := c.members(ctx, s); len(members) == 1 { // a failure is dealt with below
		progress(name + " is the cluster's only node. A reset destroys the whole cluster, with all of its objects.")
	}
	if !c.yes {
		question := "This destroys all keys and data of " + name + ", its volumes and images too. " +
			"Type that name to go ahead: "
		const otherwise = "this destroys all its keys and data, its volumes and images too; pass --yes to go ahead"
		if err := askUser(ctx, question, otherwise, strings.ToLower(name)); err != nil {
			return err
		}
	}
	// One that has been removed, never joined or cannot read its state has no roles, and knows of no members.
	members, err := c.members(ctx, s)
	if err != nil && len(s.status.GetRoles()) > 0 && !request.GetForce() {
		return fmt.Errorf("cannot tell whether the cluster needs it: %w; --force resets it anyway", plain(err))
	}
	if len(members) > 1 {
		agreed := func() error { return nil }
		if err := c.forCluster().removeNode(ctx, name, request.GetForce(), agreed); err != nil && !request.GetForce() {
			return fmt.Errorf("%w; --force resets it anyway", err)
		} else if err != nil {
			progress(fmt.Sprintf(`%s is still a member, until "keelson nodes remove %[1]s": %v`, name, err))
		}
	}
	request.BootId, request.Force = s.status.GetBootId(), true // it has left, or was forced, or is the last
	reply, err := s.Machine().Reset(ctx, request)
	if err != nil {
		return err
	}
	reportReset(name, reply.GetLeft())
	if len(members) == 0 {
		progress(`If it is still a member, end that with "keelson nodes remove".`)
		return nil
	}
	cluster, err := c.home.Cluster()
	if err == nil && !cluster.Local && len(members) == 1 {
		return c.home.Forget()
	}
	return err
}

func reportReset(name string, left []string) {
	if len(left) == 0 {
		progress(name + ": its keys and data are destroyed")
		return
	}
	progress(name + ": its keys and data are destroyed, except on these disks, which were left as they are:")
	for _, text := range left {
		progress("  " + text)
	}
	progress(
		`Once the machine is a node again, "keelson disks adopt" keeps a disk, and "keelson disks wipe" clears it.`,
	)
}

// nameDisksOfReset also names the disks that are not mounted, whose volumes nothing else shows.
func nameDisksOfReset(ctx context.Context, s *session) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	plan, err := s.Machine().PlanReset(ctx, &nodev1.PlanResetRequest{})
	if status.Code(err) == codes.Unimplemented {
		err = fmt.Errorf("it runs %s", s.status.GetVersion())
	}
	if err != nil {
		progress("A reset destroys any further disks of this node's, which cannot be listed: " + plain(err).Error())
		return
	}
	for _, text := range plan.GetErased() {
		progress(s.node.Name + ": A reset destroys " + text + ".")
	}
	for _, text := range plan.GetLeft() {
		progress(s.node.Name + ": A reset leaves " + text + ".")
	}
}

// nameBackupsOfReset names each kept backup, since there is no other copy of one, and counts the scheduled ones.
func nameBackupsOfReset(ctx context.Context, s *session) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := s.Recovery().ListBackups(ctx, &nodev1.ListBackupsRequest{})
	if err != nil {
		progress("A reset destroys any backups on this machine, which cannot be listed: " + plain(err).Error())
		return
	}
	scheduled := 0
	for _, b := range reply.GetBackups() {
		if b.GetKept() == "" {
			scheduled++
		} else {
			progress(fmt.Sprintf("%s: A reset destroys the kept backup %s.", s.node.Name, b.GetName()))
		}
	}
	if scheduled > 0 {
		progress(
			fmt.Sprintf("%s: A reset destroys its scheduled backups, of which there are %d.", s.node.Name, scheduled),
		)
	}
}
