package backupset

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson-os/keelson/storage/bucket"
)

const (
	// deletionTakes is how long captures wait for a deletion. After that they store anew all that it might delete.
	deletionTakes = time.Hour
	// unlistedReuse is the age up to which a cluster that may not list reuses a pack, with a day's margin for clocks.
	unlistedReuse = 2 * 24 * time.Hour
)

// Deleted says what became of the packs of the backups that were deleted.
type Deleted struct {
	Freed
	// Left says why some packs may have stayed which no backup uses.
	Left []error
}

// Delete deletes backups that a person has named, and the packs that no others use. It can be run again after an
// interruption.
//
// It holds no lock, and a cluster may be taking a backup that counts on packs of the deleted ones. So each side first
// writes, and then looks for the other. Delete writes a mark, and leaves all packs if it then finds a backup that may
// be under way. The cluster writes the state, and then [Upload.Stored] looks for marks. At least one sees the other,
// however long either stalls. A cluster that may not list sees no mark, so the packs that it could reuse are left.
func Delete(ctx context.Context, b *bucket.Bucket, names []string, progress func(Freed)) (Deleted, error) {
	all, err := List(ctx, b)
	if err != nil {
		return Deleted{}, err
	}
	doomed := map[Lineage][]Entry{}
	for _, e := range all {
		if slices.Contains(names, e.Name) {
			doomed[LineageOf(e.Entry)] = append(doomed[LineageOf(e.Entry)], e)
		}
	}
	var result Deleted
	for l, backups := range doomed {
		d := deletion{bucket: b, lineage: l, doomed: backups, progress: progress}
		if err := d.run(ctx, &result); err != nil {
			return result, err
		}
	}
	return result, nil
}

// A deletion is the part of a [Delete] that concerns one lineage.
type deletion struct {
	bucket  *bucket.Bucket
	lineage Lineage
	doomed  []Entry
	// progress is told how much of the lineage's packs has gone.
	progress func(Freed)
}

// A leftError says why packs are left, although the backups can be deleted.
type leftError struct{ error }

// run removes the marks last, so that an interrupted deletion can be named again.
func (d deletion) run(ctx context.Context, result *Deleted) error {
	if d.lineage.Epoch != "" {
		freed, err := d.sweep(ctx)
		result.Packs += freed.Packs
		result.Bytes += freed.Bytes
		if left, ok := errors.AsType[leftError](err); ok {
			result.Left = append(result.Left, left.error)
		} else if err != nil {
			return err
		}
	}
	for _, e := range d.doomed {
		if err := removeBackup(ctx, d.bucket, e.Entry); err != nil {
			return err
		}
		if err := d.bucket.Remove(ctx, markName(e.Name)); err != nil {
			return err
		}
	}
	return nil
}

// mark replaces each backup's state with a mark. Without its state it cannot become finished.
func (d deletion) mark(ctx context.Context) error {
	// A key that may not delete must leave no mark, which would hold up the cluster.
	if err := d.bucket.Remove(ctx, markName("probe")); err != nil {
		return err
	}
	for _, e := range d.doomed {
		err := writeBlank(ctx, d.bucket, markName(e.Name))
		if bucket.IsDenied(err) {
			return leftError{fmt.Errorf("the key must also be allowed to write: %w", err)}
		}
		if err != nil {
			return err
		}
		if err := d.bucket.Remove(ctx, e.Name); err != nil {
			return err
		}
	}
	return nil
}

func (d deletion) sweep(ctx context.Context) (Freed, error) {
	if err := d.mark(ctx); err != nil {
		return Freed{}, err
	}
	all, err := d.lineage.list(ctx, d.bucket)
	if err != nil {
		return Freed{}, err
	}
	var others []Entry
	var marked time.Time
	for _, e := range all {
		if !slices.ContainsFunc(d.doomed, func(doomed Entry) bool { return doomed.Name == e.Name }) {
			others = append(others, e)
		} else if e.marked.After(marked) {
			marked = e.marked
		}
	}
	if err := d.checkAtRest(ctx, others); err != nil {
		return Freed{}, err
	}
	used, err := readUse(ctx, d.bucket, others)
	if IsUnusable(err) {
		return Freed{}, leftError{err}
	}
	if err != nil {
		return Freed{}, err
	}
	return d.sweepUnused(ctx, used, marked)
}

// checkAtRest returns a leftError unless the newest backup is whole. The cluster may be at work on any other.
func (d deletion) checkAtRest(ctx context.Context, backups []Entry) error {
	for _, e := range slices.Backward(backups) {
		if !e.HasState {
			continue
		}
		if !e.HasManifest {
			return leftError{fmt.Errorf("%s is unfinished, and may need them", e.Name)}
		}
		s, err := Summarise(ctx, d.bucket, e.Name)
		if IsUnusable(err) {
			return leftError{fmt.Errorf("%s: %w", e.Name, err)}
		}
		if len(s.Missing) > 0 {
			return leftError{fmt.Errorf("%s is partial, and may need them", e.Name)}
		}
		return err
	}
	return nil
}

// sweepUnused deletes no pack that is newer than the marks, since that is a later capture's.
func (d deletion) sweepUnused(ctx context.Context, used use, marked time.Time) (Freed, error) {
	unlisted := false
	for _, err := range d.bucket.Objects(ctx, d.lineage.unlistedDir()) {
		if err != nil {
			return Freed{}, err
		}
		unlisted = true
	}
	newest := marked
	if unlisted {
		newest = marked.Add(-unlistedReuse)
	}
	report := func(_ context.Context, sofar Freed) error {
		d.progress(sofar)
		return nil
	}
	freed, err := sweep(ctx, d.bucket, d.lineage, report, func(p StoredPack) bool {
		return !used.has(p.Sum) && !p.Written.After(newest)
	})
	if err == nil && unlisted {
		err = leftError{errors.New("the cluster's key may not list, so it may reuse those of the last two days")}
	}
	return freed, err
}

func writeBlank(ctx context.Context, b *bucket.Bucket, name string) error {
	return b.Write(ctx, name, []byte("\n"), sha256.Sum256([]byte("\n")))
}
