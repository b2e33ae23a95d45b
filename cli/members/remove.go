package members

import (
	"context"
	"strings"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/volumes"
)

// RemoveOptions are those of [Remove].
type RemoveOptions struct {
	Drain Drain
	// Force skips the drain.
	Force bool
	// Confirmed says that the user has already agreed to this, or to more.
	Confirmed bool
}

// Remove ends a node's membership, whether the node is dead or alive. It asks the user, and drains the node, only
// once a controller has said that the cluster can do without it.
func Remove(ctx context.Context, cluster conn.Cluster, name string, o RemoveOptions) error {
	name = strings.ToLower(name)
	member, err := cluster.Member(ctx, name)
	if err != nil {
		return err
	}
	if err := requestRemoval(ctx, cluster, &nodev1.RemoveNodeRequest{Name: name, DryRun: true}); err != nil {
		return err
	}
	if !o.Confirmed {
		if err := confirmRemoval(ctx, cluster, name); err != nil {
			return err
		}
	}
	if conn.IsConnected(member) && !o.Force {
		if err := o.Drain(ctx, name); err != nil {
			return conn.Named(name, err)
		}
	}
	if err := requestRemoval(ctx, cluster, &nodev1.RemoveNodeRequest{Name: name}); err != nil {
		return err
	}
	// If no controller answers, the next command keeps the revocation.
	if status, err := cluster.Whole().ControllerStatus(ctx); err == nil {
		cluster.KeepRevocations(status.GetRevocations())
	}
	// A machine that has been waiting for the name may take it before it is seen to be free.
	isGone := func(now *nodev1.Member) bool { return now == nil || now.GetMachineId() != member.GetMachineId() }
	if err := awaitChange(ctx, cluster, name, isGone); err != nil {
		return err
	}
	cluster.UI.Progress(name + ": removed")
	if member.GetEtcd() != "" {
		cluster.UI.Progress(name + ` had the keys of the cluster's CAs. Unless its disk is wiped, replace them with ` +
			`"keelson certs rotate".`)
	}
	return cluster.Home.Edit(func(known *state.Cluster) { known.Retire(name, member.GetAddress()) })
}

func confirmRemoval(ctx context.Context, cluster conn.Cluster, name string) error {
	volumes.ListAtRisk(ctx, cluster, name, "The data of these volumes stays on its disks, where no pod can reach it "+
		`until "keelson nodes readmit `+name+`" takes the node back:`)
	consequence := "removes " + name + " from the cluster, with its pods and their emptyDir volumes"
	return cluster.UI.Confirm(ctx, consequence)
}

func requestRemoval(ctx context.Context, cluster conn.Cluster, request *nodev1.RemoveNodeRequest) error {
	return cluster.OnController(ctx, conn.Bounded(func(ctx context.Context, s *conn.Session) error {
		_, err := s.Cluster().RemoveNode(ctx, request)
		return err
	}))
}
