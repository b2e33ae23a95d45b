package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

// nameClaims prints the claims that the restore parts from their data. hasCluster says that this home has a cluster
// to ask, and newMachine that the restore is not on that cluster's own controller.
func (r *restore) nameClaims(ctx context.Context, hasCluster, newMachine bool) {
	var now, then *localpv.Inventory
	if hasCluster {
		if inventory, err := r.presentVolumes(ctx); err != nil {
			progress(fmt.Sprintf("It cannot be known which claims were made since the backup: %v", err))
			progress("Their data stays on the nodes' disks, orphaned. A node that has joined since needs a reset, " +
				"which destroys it.")
		} else {
			now = &inventory
		}
	}
	if inventory, err := volumesInBackup(fromStart(r.file), r.fileKey); err != nil {
		progress(fmt.Sprintf("It cannot be known which claims the backup has: %v", err))
	} else {
		then = &inventory
	}
	lines := claimsOfRestore(now, then, newMachine)
	if now != nil {
		workers := r.workersShutOut(ctx)
		lines = append(lines, listed(claimsRotated, now.Volumes, func(v localpv.Volume) bool {
			return v.State == localpv.Bound && slices.Contains(workers, v.Node)
		})...)
	}
	if len(lines) == 0 && now != nil && then != nil {
		progress("No claim is parted from its local volume.")
	}
	for _, line := range lines {
		progress(line)
	}
}

// workersShutOut returns all workers if the roots have been rotated since the backup.
func (r *restore) workersShutOut(ctx context.Context) []string {
	var workers []string
	err := r.forCluster().onController(ctx, func(ctx context.Context, s *session) error {
		if s.status.GetRotation().GetStep() <= r.Step {
			return nil
		}
		members, err := r.members(ctx, s)
		for _, m := range members {
			if m.GetEtcd() == "" {
				workers = append(workers, m.GetName())
			}
		}
		return err
	})
	if err != nil {
		progress(fmt.Sprintf("It cannot be known whether the workers will need a reset: %v", err))
	}
	return workers
}

// The headings of what a restore does to claims.
const (
	claimsOrphaned = `These claims are not in the backup. Their data stays, orphaned, for "keelson volumes undelete":`
	claimsShutOut  = "Neither these claims nor their nodes are in the backup. " +
		"Unless it is the one that is restored, such a node needs a reset, which destroys their data:"
	claimsRotated = "The roots have been rotated since the backup, so workers need a reset, " +
		"which destroys the data of these claims:"
	claimsDeleted  = `These claims are deleted in the backup. Bring them back again with "keelson volumes undelete":`
	claimsEmptied  = "These claims come back without their data, which has been erased or has left the cluster:"
	claimsNeedDisk = "A backup holds no volume's data. These claims have theirs only if these disks are in the cluster:"
	claimsInDoubt  = "Of these claims, those made since the backup are lost, and their volumes orphaned:"
)

// claimsOfRestore compares the cluster's volumes with the backup's. Either is nil if it is not known.
func claimsOfRestore(now, then *localpv.Inventory, newMachine bool) []string {
	fates := map[string][]localpv.Volume{}
	if now != nil {
		for _, v := range now.Volumes {
			fate := fateOfPresent(v, then)
			fates[fate] = append(fates[fate], v)
		}
	}
	if then != nil {
		for _, v := range then.Volumes {
			fate := fateOfRestored(v, now, newMachine)
			fates[fate] = append(fates[fate], v)
		}
	}
	var lines []string
	bound := func(v localpv.Volume) bool { return v.State == localpv.Bound }
	order := []string{claimsShutOut, claimsOrphaned, claimsDeleted, claimsEmptied, claimsInDoubt, claimsNeedDisk}
	for _, fate := range order {
		lines = append(lines, listed(fate, fates[fate], bound)...)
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
func fateOfRestored(v localpv.Volume, now *localpv.Inventory, newMachine bool) string {
	if now == nil {
		return claimsNeedDisk
	}
	present, err := now.Find(v.Name, v.Node)
	switch {
	case err != nil, present.Stranded, present.Object != nil && localpv.ToBeErased(present.Object):
		return claimsEmptied
	case newMachine:
		return claimsNeedDisk
	}
	return ""
}
