// Package volumerestore puts the volumes of a backup into a running cluster: all that have not survived, or one.
//
// It surveys the cluster, makes a plan, asks the user, and then takes three steps for each volume:
//
//  1. It streams the files to a node. That gives the directory its name only once it is whole, and keeps a directory
//     that had the name as an orphan.
//  2. It makes the claim's PersistentVolume name that directory. A node never makes such a directory afresh, so no
//     pod starts on an empty one.
//  3. It restarts the pods that hold a directory which was replaced, are bound to another node, or have waited.
//
// Nothing is erased. Each step is decided from what the cluster has, so a run that was interrupted can be repeated.
package volumerestore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
	"github.com/keelson-os/keelson/storage/backupset"
)

// A Backup is one that has been opened with the recovery key.
type Backup struct {
	Volumes []backupset.Volume
	// Lacks says why a volume cannot be restored, by its name. For one that was captured, that is a failure.
	Lacks map[string]string
	// Read writes a volume as a stream of package filetree.
	Read func(ctx context.Context, v backupset.Volume, to io.Writer, progress func(files, bytes int64)) error
}

// A Restorer restores the volumes of one backup.
type Restorer struct {
	backup  Backup
	cluster cluster
	ui      ui.UI
}

// New returns a restorer for the home's cluster. If a node is selected, it is the controller to ask.
func New(c conn.Cluster, backup Backup) Restorer {
	return Restorer{backup: backup, cluster: remote{c}, ui: c.UI}
}

// AllOptions are those of [Restorer.All].
type AllOptions struct {
	// Overwrite also restores the volumes that have survived.
	Overwrite bool
	// Place says which node gets the volumes that a node had in the backup.
	Place map[string]string
	// Wait is how long the volumes' nodes get to connect.
	Wait time.Duration
	// Agreed says that the user has agreed to the restore. They are then asked only before a volume leaves a node or a
	// disk that was waited for.
	Agreed bool
	// NoneReturns says that no node of the backup can reach this cluster.
	NoneReturns bool
}

// All restores each volume that has a claim and no data. It returns a row for each volume of the backup, also together
// with an error.
func (r Restorer) All(ctx context.Context, o AllOptions) ([]Row, error) {
	s, err := r.awaitNodes(ctx, o)
	if err != nil {
		return nil, err
	}
	jobs := planAll(s, r.backup, o)
	copies := slices.DeleteFunc(slices.Clone(jobs), func(j *job) bool { return j.result != Restored })
	inDoubt := slices.ContainsFunc(copies, func(j *job) bool {
		_, placed := o.Place[j.saved.Node]
		return j.leavesInDoubt(s) && !placed && !o.NoneReturns
	})
	for _, j := range copies {
		r.ui.Progress(j.describe(s))
	}
	if inDoubt || (len(copies) > 0 && !o.Agreed) {
		if err := r.ui.Confirm(ctx, "restores these volumes"+consequences(s, copies)); err != nil {
			return nil, err
		}
	}
	return r.run(ctx, s, jobs)
}

// OneOptions are those of [Restorer.One].
type OneOptions struct {
	// Claim is the one that the volume had in the backup.
	Claim types.NamespacedName
	// As is the claim that is to get it. If it is not Claim, it must be new.
	As types.NamespacedName
	// Node is where it is to be. If it is empty, that is its own node, unless that is gone.
	Node string
}

// One restores a claim's volume, whether or not it has survived.
func (r Restorer) One(ctx context.Context, o OneOptions) ([]Row, error) {
	saved, err := r.backup.volumeOf(o.Claim)
	if err != nil {
		return nil, err
	}
	s, err := r.survey(ctx)
	if err != nil {
		return nil, err
	}
	j, err := planOne(s, r.backup, saved, o)
	if err != nil {
		return nil, err
	}
	if err := r.checkClaim(ctx, j); err != nil {
		return nil, err
	}
	r.ui.Progress(j.describe(s))
	if j.hasHadData || j.replaces {
		when := j.saved.Time.UTC().Format(time.DateTime + " UTC")
		consequence := fmt.Sprintf("takes %s back to %s%s", j.claim, when, consequences(s, []*job{j}))
		if err := r.ui.Confirm(ctx, consequence); err != nil {
			return nil, err
		}
	}
	rows, err := r.run(ctx, s, []*job{j})
	if err != nil && j.replaced == "" {
		return nil, err // A row would only repeat it.
	}
	return rows, err
}

// checkClaim finds what would stop a restore only after the copy.
func (r Restorer) checkClaim(ctx context.Context, j *job) error {
	core, err := r.cluster.kubernetes(ctx)
	if err != nil {
		return err
	}
	if j.object == nil {
		return localpv.CheckNamespace(ctx, core, j.claim.Namespace)
	}
	return checkPodsCanReturn(ctx, core, j)
}

// volumeOf returns a claim's volume, if that can be restored.
func (b Backup) volumeOf(claim types.NamespacedName) (backupset.Volume, error) {
	var others []string
	for _, v := range b.Volumes {
		if v.ClaimName() != claim.String() {
			others = append(others, v.ClaimName())
			continue
		}
		if why, lacks := b.Lacks[v.Name]; lacks {
			return v, fmt.Errorf("the backup lacks %s: %s", claim, why)
		}
		return v, nil
	}
	if len(others) == 0 {
		return backupset.Volume{}, errors.New("the backup holds no volumes")
	}
	return backupset.Volume{}, fmt.Errorf("the backup has no claim %s; it has: %.1000s",
		claim, strings.Join(others, ", "))
}

// consequences continues the sentence that the user is asked to agree to.
func consequences(s *survey, jobs []*job) string {
	text := ", and restarts the pods concerned"
	if slices.ContainsFunc(jobs, func(j *job) bool { return j.replaces }) {
		text += "; what it replaces can be undeleted"
	}
	if slices.ContainsFunc(jobs, func(j *job) bool { return j.to.Node != j.home.Node && j.leavesInDoubt(s) }) {
		text += "; a node that only seems dead runs its pods on until it returns, and its copies are then orphans"
	}
	return text
}

// ParsePlaces reads values of the form OLD=NEW.
func ParsePlaces(values []string) (map[string]string, error) {
	places := map[string]string{}
	for _, value := range values {
		old, node, _ := strings.Cut(strings.ToLower(value), "=")
		if old == "" || node == "" || strings.Contains(node, "=") {
			return nil, fmt.Errorf("--place %q is not of the form OLD=NEW, with two nodes' names", value)
		}
		if earlier, given := places[old]; given && earlier != node {
			return nil, fmt.Errorf("--place names both %s and %s for the volumes of %s", earlier, node, old)
		}
		places[old] = node
	}
	return places, nil
}

// CheckPlaces refuses the name of an old node that had none of the backup's volumes, which is likely mistyped.
func (b Backup) CheckPlaces(places map[string]string) error {
	for old := range places {
		if !slices.ContainsFunc(b.Volumes, func(v backupset.Volume) bool { return v.Node == old }) {
			return fmt.Errorf("--place names %s, and the backup has no volume of that node", old)
		}
	}
	return nil
}
