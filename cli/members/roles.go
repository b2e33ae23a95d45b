package members

import (
	"context"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/volumes"
	"github.com/keelson-os/keelson/cli/wait"
)

// SetRoles gives a member other roles, and waits until it is ready in them. One that is no worker afterwards is
// drained.
func SetRoles(ctx context.Context, cluster conn.Cluster, name string, roleNames []string, drain Drain) error {
	name = strings.ToLower(name)
	roles, err := config.ParseRoles(roleNames)
	if err != nil {
		return err
	}
	before, err := cluster.Member(ctx, name)
	if err != nil {
		return err
	}
	// A node that is no worker already is drained too, without a question: an earlier run may have failed at that.
	evict := !slices.Contains(roles, config.Worker) && conn.IsConnected(before)
	if evict && slices.Contains(before.GetRoles(), config.Worker) {
		volumes.ListAtRisk(ctx, cluster, name, "These volumes stay there, and their pods cannot run elsewhere:")
		if err := cluster.UI.Confirm(ctx, "evicts the pods of "+name+", with their emptyDir volumes"); err != nil {
			return err
		}
	}
	err = cluster.OnController(ctx, conn.Bounded(func(ctx context.Context, s *conn.Session) error {
		_, err := s.Cluster().SetRoles(ctx, &nodev1.SetRolesRequest{Name: name, Roles: roles})
		return err
	}))
	if err != nil {
		return err
	}
	cluster.UI.Progress(name + ": becoming " + strings.Join(roles, " and "))
	if err := awaitRoles(ctx, cluster, before, slices.Contains(roles, config.Controller)); err != nil {
		return err
	}
	if !evict {
		return nil
	}
	return conn.Named(name, drain(ctx, name))
}

// awaitRoles waits for a member's place in etcd and, if it is connected, for it to be ready.
func awaitRoles(ctx context.Context, cluster conn.Cluster, before *nodev1.Member, controller bool) error {
	name, connected := before.GetName(), conn.IsConnected(before)
	if controller && !connected {
		cluster.UI.Progress(name + ": it is disconnected, and joins etcd when it is back")
		return nil
	}
	wantedInEtcd := ""
	if controller {
		wantedInEtcd = "voter"
	}
	isDone := func(m *nodev1.Member) bool { return m != nil && m.GetEtcd() == wantedInEtcd }
	if err := awaitChange(ctx, cluster, name, isDone); err != nil || !connected {
		return err
	}
	node, err := cluster.Find(ctx, name)
	if err != nil {
		return err
	}
	return conn.Named(name, wait.Ready(ctx, cluster, wait.Watch{
		Node:    node,
		Timeout: wait.StartTimeout,
		// It is ready in its old role until it has heard of the new one.
		Provided: func(s *nodev1.StatusResponse) bool { return s.GetServing() == controller },
	}))
}
