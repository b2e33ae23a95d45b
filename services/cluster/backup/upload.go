package backup

import (
	"context"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/keelson-os/keelson/base/pki"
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

// LastUploaded returns the last backup that is known to have reached the bucket, or the zero entry.
func (s *Source) LastUploaded() backupfile.Entry {
	if last := s.Uploads(); last != nil {
		return last.Stored
	}
	return backupfile.Entry{}
}

// Changed returns a channel that is closed at the next upload.
func (s *Source) Changed() <-chan struct{} { return s.uploaded.Changed() }

// Open opens a scheduled backup on the controller's disk.
func (s *Source) Open(e backupfile.Entry) (*os.File, error) {
	return os.Open(filepath.Join(s.archiver.Dir, e.Name))
}

// Signer returns the CA that signs new backups.
func (s *Source) Signer() (*pki.CA, error) { return s.secrets.CA(pki.Node) }

// Hurry has the next scheduled backup taken now.
func (s *Source) Hurry() {
	select {
	case s.hurry <- struct{}{}:
	default:
	}
}

// upload puts a backup into the bucket. A key may be allowed only to write, so the listing may fail.
func (s *Source) upload(ctx context.Context, b *bucket.Bucket, e backupfile.Entry, present lineage) error {
	all, _ := b.List(ctx) // Retention reports a listing that should have worked.
	if s.LastUploaded() != e && !slices.Contains(all, e) {
		if err := s.put(ctx, b, e); err != nil {
			s.uploadFailed()
			return err
		}
	}
	s.present.Store(&present)
	s.uploads.Store(&Uploads{Stored: e})
	s.uploaded.Notify()
	return nil
}

func (s *Source) put(ctx context.Context, b *bucket.Bucket, e backupfile.Entry) error {
	f, err := s.Open(e)
	if err != nil {
		return err
	}
	defer f.Close()
	return b.Put(ctx, e, f)
}

// Surplus returns the lineage's backups in the bucket that are too many, now that the last upload is there. Package
// volumebackup deletes them, since one may be the last to hold a volume.
func (s *Source) Surplus(ctx context.Context, b *bucket.Bucket, keep int) ([]backupfile.Entry, error) {
	newest, present := s.LastUploaded(), s.present.Load()
	if newest.Name == "" {
		return nil, nil
	}
	all, err := b.List(ctx)
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(other backupfile.Entry) bool {
		uploadedSince := other.Time.After(newest.Time) && !other.Time.After(time.Now())
		// A backup of the first release does not name its lineage. Two restores can share a recovery epoch and a
		// bucket, so only a cluster that was never restored is sure that such a backup is its own.
		return uploadedSince || (present.recoveryEpoch != 0 && other.Epoch == "")
	})
	header := func(name string) (backupfile.Header, error) { return b.Header(ctx, name) }
	return present.expired(all, newest, header, keep, math.MaxInt64), nil
}

// uploadFailed records a failure, and keeps what is known to be in the bucket.
func (s *Source) uploadFailed() { s.uploads.Store(&Uploads{Failing: true, Stored: s.LastUploaded()}) }
