package backupset

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson-os/keelson/storage/bucket"
)

// lookAgainAfter is how long [Delete] trusts a listing. A new backup needs much longer from its state to its manifest.
const lookAgainAfter = 250 * time.Millisecond

// Deleted says what became of the packs of the backups that were deleted.
type Deleted struct {
	Freed
	// Left says why some packs may have stayed which no backup uses. The cluster deletes them later, if it still runs.
	// In any case they go with the lineage's last backup.
	Left []error
}

// Delete deletes backups that a person has named, and the packs that no others use. It can be run again after an
// interruption.
//
// It holds no lock, and a cluster may be taking a backup that counts on packs of the deleted ones. Such a backup's
// state is in the bucket before its capture begins. So packs are deleted only while there is no sign of one.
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
	// others are the lineage's backups that stay, as they were listed at the time looked.
	others []Entry
	looked time.Time
}

// A leftError says why packs are left, although the backups can be deleted.
type leftError struct{ error }

// run keeps one object of each backup until the packs are gone, so that an interrupted deletion can be named again.
func (d *deletion) run(ctx context.Context, result *Deleted) error {
	for _, e := range d.doomed {
		if !e.HasManifest {
			continue
		}
		if err := d.bucket.Remove(ctx, e.Name); err != nil {
			return err
		}
	}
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
	}
	return nil
}

func (d *deletion) sweep(ctx context.Context) (freed Freed, err error) {
	d.others, err = d.listOthers(ctx)
	if err != nil {
		return Freed{}, err
	}
	retried, err := d.retried(ctx)
	if err != nil {
		return Freed{}, err
	}
	used, err := readUse(ctx, d.bucket, d.others)
	if IsUnusable(err) {
		return Freed{}, leftError{err}
	}
	if err != nil {
		return Freed{}, err
	}
	before := func(ctx context.Context, sofar Freed) error {
		d.progress(sofar)
		return d.checkUnchanged(ctx)
	}
	return sweep(ctx, d.bucket, d.lineage, before, func(p StoredPack) bool {
		return !used.has(p.Sum) && !retried[p.Volume]
	})
}

// retried returns the volumes that the newest other backup lacks, since the cluster may be trying them again. If that
// backup is unfinished, any volume may be under way, and the error is a leftError.
func (d *deletion) retried(ctx context.Context) (map[string]bool, error) {
	if len(d.others) == 0 {
		return nil, nil
	}
	newest := d.others[len(d.others)-1]
	s, err := Summarise(ctx, d.bucket, newest.Name)
	if errors.Is(err, ErrNoVolumes) {
		return nil, leftError{fmt.Errorf("%s is unfinished, and may need them", newest.Name)}
	}
	if IsUnusable(err) {
		return nil, leftError{fmt.Errorf("%s: %w", newest.Name, err)}
	}
	return setOf(s.Missing), err
}

func (d *deletion) listOthers(ctx context.Context) ([]Entry, error) {
	all, err := d.lineage.list(ctx, d.bucket)
	d.looked = time.Now().Round(0) // The monotonic clock stands still while a laptop sleeps.
	return slices.DeleteFunc(all, func(e Entry) bool {
		return slices.ContainsFunc(d.doomed, func(doomed Entry) bool { return doomed.Name == e.Name })
	}), err
}

func (d *deletion) checkUnchanged(ctx context.Context) error {
	if time.Since(d.looked).Abs() < lookAgainAfter {
		return nil
	}
	others, err := d.listOthers(ctx)
	if err != nil {
		return err
	}
	if !slices.Equal(others, d.others) {
		return leftError{errors.New("the cluster has changed its backups meanwhile")}
	}
	return nil
}
