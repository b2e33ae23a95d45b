package volumerestore

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

// orphanPatience is how long the nodes get to report the directories that a run has replaced.
const orphanPatience = 20 * time.Second

// awaitOrphans waits until what the jobs have replaced is listed, so that the next command can undelete it.
func (r Restorer) awaitOrphans(ctx context.Context, jobs []*job) {
	waiting := slices.DeleteFunc(slices.Clone(jobs), func(j *job) bool { return j.replaced == "" || !j.done })
	if len(waiting) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, orphanPatience)
	defer cancel()
	if core, err := r.cluster.kubernetes(ctx); err == nil {
		for range retry.Poll(ctx, pollEvery) {
			inventory, _ := localpv.List(ctx, core) // After a failure it is empty, and is asked for again.
			waiting = slices.DeleteFunc(waiting, func(j *job) bool {
				return slices.ContainsFunc(inventory.Volumes, j.hasOrphaned)
			})
			if len(waiting) == 0 {
				return
			}
		}
	}
	for _, j := range waiting {
		r.ui.Progress(fmt.Sprintf(`%s: the orphan %s is not in "keelson volumes list" until its node has reported it`,
			j.claim, j.replaced))
	}
}

// hasOrphaned reports whether a volume is the one that the job has replaced.
func (j *job) hasOrphaned(v localpv.Volume) bool {
	place := j.home
	if j.replaces {
		place = j.to
	}
	return v.State == localpv.Orphaned && v.Name == j.replaced && v.Node == place.Node
}
