package backupset

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/bucket"
)

// resumeWithin is how long the packs of a capture that has not finished are kept for its next try. Without a limit, a
// volume that fails every time would fill the bucket.
const resumeWithin = 30 * 24 * time.Hour

// Retention deletes what a running cluster no longer needs from its bucket. It touches no other lineage's volumes.
type Retention struct {
	Bucket  *bucket.Bucket
	Lineage Lineage
	// Wanted are the names of the volumes that the cluster has, and backs up.
	Wanted []string
	// Keep is how many backups of each wanted volume stay. One always does.
	Keep int
	// Capturing are the names of the volumes whose captures run. Those count on packs which no manifest names yet.
	Capturing []string
	// Taking is the name of the backup whose volumes are being taken, if any.
	Taking string
	// Check, if set, is called before each deletion, and stops the work with an error. It is for a lock.
	Check func(context.Context) error
}

// Expire deletes old backups, but not their packs. It spares the one that is being taken, the newest that hold each
// wanted volume, and any that a later release has written. It also deletes manifests whose state is gone.
func (r Retention) Expire(ctx context.Context, old []backupfile.Entry) error {
	all, err := r.Lineage.list(ctx, r.Bucket)
	if err != nil {
		return err
	}
	for _, e := range all {
		if !e.HasState && e.HasManifest {
			old = append(slices.Clip(old), e.Entry)
		}
	}
	if len(old) == 0 {
		return nil
	}
	spared, err := r.spared(ctx, all)
	if err != nil {
		return err
	}
	var errs []error
	for _, e := range old {
		if spared[e.Name] {
			continue
		}
		if err := r.check(ctx); err != nil {
			return err
		}
		err := removeBackup(ctx, r.Bucket, e)
		if bucket.IsDenied(err) { // It is the oldest, so the others would be refused too.
			return err
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// spared returns the names of the lineage's backups that must stay, however old they are.
func (r Retention) spared(ctx context.Context, all []Entry) (map[string]bool, error) {
	spared := map[string]bool{r.Taking: true}
	wanted, unheld, holders := setOf(r.Wanted), setOf(r.Wanted), map[string]int{}
	for _, e := range slices.Backward(all) {
		if !e.HasManifest {
			continue
		}
		m, err := ReadManifest(ctx, r.Bucket, e.Name)
		switch {
		case errors.Is(err, ErrNoVolumes): // It has been deleted meanwhile.
		case errors.Is(err, ErrDamagedManifest): // It may be the last to hold one.
			spared[e.Name] = spared[e.Name] || len(unheld) > 0
		case errors.Is(err, atomicfile.ErrNewer):
			spared[e.Name] = true
		case err != nil:
			return nil, err
		}
		for _, v := range m.Volumes {
			if !v.Captured() || !wanted[v.Name] || holders[v.Name] >= max(r.Keep, 1) {
				continue
			}
			// One whose state is gone is kept too, since a controller may have that. But it is not relied on.
			spared[e.Name] = true
			if e.HasState {
				delete(unheld, v.Name)
				holders[v.Name]++
			}
		}
	}
	return spared, nil
}

func (r Retention) check(ctx context.Context) error {
	if r.Check == nil {
		return nil
	}
	return r.Check(ctx)
}

func removeBackup(ctx context.Context, b *bucket.Bucket, e backupfile.Entry) error {
	if err := b.Remove(ctx, e.Name); err != nil {
		return err
	}
	if e.Epoch == "" {
		return nil
	}
	return b.Remove(ctx, manifestName(e.Name))
}

// Prune deletes the lineage's packs that no manifest uses, and returns how many. It deletes none if it cannot read a
// manifest. It spares a wanted volume's packs that are newer than its last backup, so that its capture can resume.
//
// No capture of the lineage may run meanwhile, but for those of [Retention.Capturing], whose packs all stay.
func (r Retention) Prune(ctx context.Context) (Freed, error) {
	all, err := r.Lineage.list(ctx, r.Bucket)
	if err != nil {
		return Freed{}, err
	}
	used, err := readUse(ctx, r.Bucket, all)
	if err != nil {
		return Freed{}, fmt.Errorf("no packs are deleted: %w", err)
	}
	wanted, capturing := setOf(r.Wanted), setOf(r.Capturing)
	check := func(ctx context.Context, _ Freed) error { return r.check(ctx) }
	return sweep(ctx, r.Bucket, r.Lineage, check, func(p StoredPack) bool {
		resumable := wanted[p.Volume] && !p.Written.Before(used.lastHeld[p.Volume]) &&
			time.Since(p.Written) < resumeWithin
		return !used.has(p.Sum) && !resumable && !capturing[p.Volume]
	})
}

func setOf(names []string) map[string]bool {
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set
}
