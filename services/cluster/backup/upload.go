package backup

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/bucket"
)

// Uploads says how a controller's uploads to the bucket stand.
type Uploads struct {
	// Failing says that the last try left the newest backup out of the bucket.
	Failing bool
	// Stored is the last backup that is known to have reached the bucket, or the zero entry.
	Stored backupfile.Entry
}

// Uploads returns nil on a controller that is not the one to upload, or has yet to try.
func (s *Source) Uploads() *Uploads { return s.uploads.Load() }

// upload puts a backup into the bucket, and then deletes the lineage's old ones there. A key may be allowed only to
// write, so that whoever takes it can destroy nothing. That is no error, but pruned is then false.
func (s *Source) upload(
	ctx context.Context, b *bucket.Bucket, e backupfile.Entry, present lineage, keep int,
) (pruned bool, err error) {
	all, listErr := b.List(ctx)
	if s.lastStored() != e && !slices.Contains(all, e) {
		if err := s.put(ctx, b, e); err != nil {
			s.uploadFailed()
			return false, err
		}
	}
	s.uploads.Store(&Uploads{Stored: e})

	err = listErr
	if err == nil {
		err = prune(ctx, b, all, e, present, keep)
	}
	if bucket.IsDenied(err) {
		return false, nil
	}
	return err == nil, err
}

func (s *Source) put(ctx context.Context, b *bucket.Bucket, e backupfile.Entry) error {
	f, err := os.Open(filepath.Join(s.archiver.Dir, e.Name))
	if err != nil {
		return err
	}
	defer f.Close()
	return b.Put(ctx, e, f)
}

// prune deletes the lineage's backups that are too many, now that newest is in the bucket.
func prune(
	ctx context.Context, b *bucket.Bucket, all []backupfile.Entry, newest backupfile.Entry, present lineage, keep int,
) error {
	// A backup of the first release does not name its lineage. Two restores can share a recovery epoch and a bucket, so
	// only a cluster that was never restored is sure that such a backup is its own.
	if present.recoveryEpoch != 0 {
		all = slices.DeleteFunc(all, func(other backupfile.Entry) bool { return other.Epoch == "" })
	}
	header := func(name string) (backupfile.Header, error) { return b.Header(ctx, name) }
	var errs []error
	for _, old := range present.expired(all, newest, header, keep, math.MaxInt64) {
		err := b.Remove(ctx, old.Name)
		if bucket.IsDenied(err) { // It is the oldest, so the others would be refused too.
			return err
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// uploadFailed records a failure, and keeps what is known to be in the bucket.
func (s *Source) uploadFailed() { s.uploads.Store(&Uploads{Failing: true, Stored: s.lastStored()}) }

// lastStored returns the last backup that is known to have reached the bucket, or the zero entry.
func (s *Source) lastStored() backupfile.Entry {
	if last := s.Uploads(); last != nil {
		return last.Stored
	}
	return backupfile.Entry{}
}
