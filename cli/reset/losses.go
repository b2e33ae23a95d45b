package reset

import (
	"context"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/cli/volumes"
)

// showLosses names what a reset destroys. What cannot be listed is said too, and does not stop the reset.
func showLosses(ctx context.Context, cluster conn.Cluster, s *conn.Session) {
	volumes.ListAtRiskOfReset(ctx, cluster, s)
	showBackups(ctx, cluster.UI, s)
	showDisks(ctx, cluster.UI, s)
	if known, _ := cluster.MembersKnownTo(ctx, s); len(known) == 1 {
		cluster.UI.Progress(s.Node.Name +
			" is the cluster's only node. A reset destroys the whole cluster, with all of its objects.")
	}
}

// showBackups names each kept backup, since there is no other copy of one, and counts the scheduled ones.
func showBackups(ctx context.Context, u ui.UI, s *conn.Session) {
	ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	reply, err := s.Recovery().ListBackups(ctx, &nodev1.ListBackupsRequest{})
	if err != nil {
		u.Progress("A reset destroys any backups on this machine, which cannot be listed: " + conn.Plain(err).Error())
		return
	}
	scheduled := 0
	for _, b := range reply.GetBackups() {
		if b.GetKept() == "" {
			scheduled++
		} else {
			u.Progress(fmt.Sprintf("%s: A reset destroys the kept backup %s.", s.Node.Name, b.GetName()))
		}
	}
	if scheduled > 0 {
		u.Progress(fmt.Sprintf("%s: A reset destroys its scheduled backups, of which there are %d.",
			s.Node.Name, scheduled))
	}
}

// showDisks also names the disks that are not mounted, whose volumes nothing else shows.
func showDisks(ctx context.Context, u ui.UI, s *conn.Session) {
	ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	plan, err := s.Machine().PlanReset(ctx, &nodev1.PlanResetRequest{})
	if status.Code(err) == codes.Unimplemented {
		err = fmt.Errorf("it runs %s", s.LastStatus.GetVersion())
	}
	if err != nil {
		cause := conn.Plain(err).Error()
		u.Progress("A reset destroys any further disks of this node's, which cannot be listed: " + cause)
		return
	}
	for _, disk := range plan.GetErased() {
		u.Progress(s.Node.Name + ": A reset destroys " + disk + ".")
	}
	for _, disk := range plan.GetLeft() {
		u.Progress(s.Node.Name + ": A reset leaves " + disk + ".")
	}
}
