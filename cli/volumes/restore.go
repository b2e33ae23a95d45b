package volumes

import (
	"context"
	"fmt"
	"slices"

	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

// A Restore is what decides which claims a restore parts from their data.
type Restore struct {
	// Claims are those of the backup's state, or nil if they cannot be known.
	Claims *localpv.Inventory
	// Restores reports whether the data of the volume of that name can be restored.
	Restores func(volume string) bool
	// Named reports whether the caller itself tells the user that the backup lacks the volume of that name.
	Named func(volume string) bool
	// RotationStep is the step that the rotation of the CAs had reached when the backup was taken.
	RotationStep int64
	// HasCluster says that the home has a cluster to ask.
	HasCluster bool
	// NewMachine says that the restore is not on that cluster's own controller.
	NewMachine bool
}

// ListAtRiskOfRestore shows the user the claims that a restore parts from their data.
func ListAtRiskOfRestore(ctx context.Context, cluster conn.Cluster, r Restore) {
	var now *localpv.Inventory
	if r.HasCluster {
		now = inventoryBeforeRestore(ctx, cluster)
	}
	lines := claimsOfRestore(now, r)
	if now != nil {
		workers := workersShutOut(ctx, cluster, r.RotationStep)
		lines = append(lines, section(claimsRotated, now.Volumes, func(v localpv.Volume) bool {
			return v.State == localpv.Bound && slices.Contains(workers, v.Node)
		})...)
	}
	isNamed := func(v localpv.Volume) bool { return r.Named(v.Name) }
	if len(lines) == 0 && now != nil && r.Claims != nil && !slices.ContainsFunc(r.Claims.Volumes, isNamed) {
		cluster.UI.Progress("No claim is parted from its local volume.")
	}
	for _, line := range lines {
		cluster.UI.Progress(line)
	}
}

// inventoryBeforeRestore returns nil, and tells the user so, if the cluster does not answer.
func inventoryBeforeRestore(ctx context.Context, cluster conn.Cluster) *localpv.Inventory {
	inventory, err := presentVolumes(ctx, cluster)
	if err != nil {
		cluster.UI.Progress(fmt.Sprintf("It cannot be known which claims were made since the backup: %v", err))
		cluster.UI.Progress("Their data stays on the nodes' disks, orphaned. " +
			`A node that has joined since needs "keelson nodes readmit".`)
		return nil
	}
	return &inventory
}

// workersShutOut returns all workers if the CAs have been rotated since the backup.
func workersShutOut(ctx context.Context, cluster conn.Cluster, stepOfBackup int64) []string {
	var workers []string
	err := cluster.Whole().OnController(ctx, func(ctx context.Context, s *conn.Session) error {
		if s.LastStatus.GetRotation().GetStep() <= stepOfBackup {
			return nil
		}
		members, err := cluster.MembersKnownTo(ctx, s)
		for _, m := range members {
			if m.GetEtcd() == "" {
				workers = append(workers, m.GetName())
			}
		}
		return err
	})
	if err != nil {
		cluster.UI.Progress(fmt.Sprintf("It cannot be known whether the workers must be readmitted: %v", err))
	}
	return workers
}

// The headings of what a restore does to claims.
const (
	claimsOrphaned = `These claims are not in the backup. Their data stays, orphaned, for "keelson volumes undelete":`
	claimsShutOut  = "Neither these claims nor their nodes are in the backup. " +
		`Unless it is the one that is restored, such a node needs "keelson nodes readmit", and its volumes are orphans:`
	claimsRotated = "The CAs have been rotated since the backup, so these claims are out of reach " +
		`until their workers get "keelson nodes readmit". Leave those running, and their volumes are not moved:`
	claimsDeleted  = `These claims are deleted in the backup. Bring them back again with "keelson volumes undelete":`
	claimsEmptied  = "These claims come back without their data, which has been erased or has left the cluster:"
	claimsNeedDisk = "No data is restored for these claims. Each keeps its data only if its disk comes back:"
	claimsInDoubt  = "Of these claims, those made since the backup are lost, and their volumes orphaned:"
)

// claimsOfRestore compares the cluster's volumes, which are nil if they are not known, with the backup's.
func claimsOfRestore(now *localpv.Inventory, r Restore) []string {
	then, fates := r.Claims, map[string][]localpv.Volume{}
	if now != nil {
		for _, v := range now.Volumes {
			fate := fateOfPresent(v, then)
			fates[fate] = append(fates[fate], v)
		}
	}
	if then != nil {
		for _, v := range then.Volumes {
			if fate := fateOfRestored(v, now, r); fate != claimsNeedDisk || !r.Named(v.Name) {
				fates[fate] = append(fates[fate], v)
			}
		}
	}
	var lines []string
	bound := func(v localpv.Volume) bool { return v.State == localpv.Bound }
	order := []string{claimsShutOut, claimsOrphaned, claimsDeleted, claimsEmptied, claimsInDoubt, claimsNeedDisk}
	for _, fate := range order {
		lines = append(lines, section(fate, fates[fate], bound)...)
	}
	return lines
}

// fateOfPresent returns the heading for a volume that the cluster has, or "" if its claim keeps it.
func fateOfPresent(v localpv.Volume, then *localpv.Inventory) string {
	if then == nil {
		return claimsInDoubt
	}
	saved, _ := then.Find(v.Name, v.Node) // one that is not there has no state
	switch {
	case saved.State != localpv.Bound && then.Machines[v.Node] != v.Machine:
		return claimsShutOut
	case saved.State == localpv.Bound:
		return ""
	case saved.State == localpv.Deleted:
		return claimsDeleted
	}
	return claimsOrphaned
}

// fateOfRestored returns the heading for a volume that the backup has, or "" if its data is sure to be there.
func fateOfRestored(v localpv.Volume, now *localpv.Inventory, r Restore) string {
	if r.Restores(v.Name) {
		return ""
	}
	if now == nil {
		return claimsNeedDisk
	}
	present, err := now.Find(v.Name, v.Node)
	switch {
	case err != nil, present.Stranded, present.Object != nil && localpv.ToBeErased(present.Object):
		return claimsEmptied
	case r.NewMachine:
		return claimsNeedDisk
	}
	return ""
}
