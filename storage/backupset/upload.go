package backupset

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"slices"
	"time"

	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/storage/bucket"
)

// An Upload is a [Destination] in a bucket.
type Upload struct {
	bucket *bucket.Bucket
	state  stateID
}

// NewUpload returns the destination for the volumes of a state that is in the bucket already. It is given that state's
// file, which it does not keep.
func NewUpload(b *bucket.Bucket, state *os.File) (*Upload, error) {
	content, err := whole(state)
	if err != nil {
		return nil, err
	}
	id, err := identify(content)
	if err != nil {
		return nil, err
	}
	if id.header.Epoch == "" || id.header.Kept != "" { // Pruning could not tell whose its packs are.
		return nil, fmt.Errorf("%s names no epoch, so it can have no volumes in a bucket", id.header.Name())
	}
	return &Upload{bucket: b, state: id}, nil
}

// A StoredPack is what a bucket's listing tells of a pack.
type StoredPack struct {
	Volume string
	Sum    Sum
	Size   int64
	// Written is by the bucket's clock.
	Written time.Time
}

// Stored lists the packs of a volume that the backup may reuse. It must be called before each capture, also with a key
// that may not list, since that is the cluster's part in keeping clear of [Delete].
func (u *Upload) Stored(ctx context.Context, volume string) iter.Seq2[StoredPack, error] {
	l := u.state.lineage()
	return func(yield func(StoredPack, error) bool) {
		doomed, err := u.doomedUntil(ctx)
		if bucket.IsDenied(err) {
			// A key that may not overwrite is refused from the second time on.
			if noteErr := writeBlank(ctx, u.bucket, l.unlistedDir()+volume); !bucket.IsDenied(noteErr) {
				err = cmp.Or(noteErr, err)
			}
		}
		if err != nil {
			yield(StoredPack{}, err)
			return
		}
		for p, err := range l.packsIn(ctx, u.bucket, l.volumeDir(volume)) {
			if (err != nil || p.Written.After(doomed)) && !yield(p, err) {
				return
			}
		}
	}
}

// doomedUntil returns the time up to which packs may yet be deleted by a deletion that has stalled or was interrupted.
// One that has only just begun is an error, since waiting for it costs less than storing everything anew.
func (u *Upload) doomedUntil(ctx context.Context) (until time.Time, err error) {
	all, err := u.state.lineage().list(ctx, u.bucket)
	for _, e := range all {
		if time.Since(e.marked) < deletionTakes {
			return until, fmt.Errorf(`%s is being deleted; if that was interrupted, run "keelson backups delete --s3" `+
				"for it again", e.Name)
		}
		if e.marked.After(until) {
			until = e.marked
		}
	}
	return until, err
}

// checkNotDeleted is needed because a deletion spares no packs for a backup that it deletes.
func (u *Upload) checkNotDeleted(ctx context.Context) error {
	name := u.state.header.Name()
	all, err := List(ctx, u.bucket)
	if bucket.IsDenied(err) {
		return nil
	}
	stays := func(e Entry) bool { return e.Name == name && e.HasState && e.marked.IsZero() }
	if err == nil && !slices.ContainsFunc(all, stays) {
		return fmt.Errorf("%s has been deleted from the bucket", name)
	}
	return err
}

// packsIn lists the lineage's packs in its directory or in a volume's. It leaves out objects of other names.
func (l Lineage) packsIn(ctx context.Context, b *bucket.Bucket, dir string) iter.Seq2[StoredPack, error] {
	return func(yield func(StoredPack, error) bool) {
		for object, err := range b.Objects(ctx, dir) {
			if err != nil {
				yield(StoredPack{}, err)
				return
			}
			volume, sum, ok := l.parsePack(object.Name)
			if ok && !yield(StoredPack{Volume: volume, Sum: sum, Size: object.Size, Written: object.Written}, nil) {
				return
			}
		}
	}
}

// PutPack implements [Destination].
func (u *Upload) PutPack(ctx context.Context, volume string, pack []byte) (Sum, error) {
	if err := checkPack(volume, pack); err != nil {
		return Sum{}, err
	}
	sum := sha256.Sum256(pack)
	return sum, u.bucket.Write(ctx, u.state.lineage().packName(volume, sum), pack, sum)
}

// CheckPresent returns a [MissingPackError] unless [Upload.Stored] would list all of a volume's packs. It too looks for
// deletions, since a capture may have begun under an earlier backup. For a key that may not list, it returns nil.
func (u *Upload) CheckPresent(ctx context.Context, v Volume) error {
	doomed, err := u.doomedUntil(ctx)
	if err == nil {
		err = checkPresent(ctx, bucketObjects{u.bucket}, u.state.lineage(), v, doomed)
	}
	if bucket.IsDenied(err) {
		return nil
	}
	return err
}

// Finish implements [Destination]. It first calls [Upload.CheckPresent] for each volume. It may be called again, to
// replace the manifest with one that has more volumes.
func (u *Upload) Finish(ctx context.Context, m Manifest, signer *pki.CA) error {
	m = m.withoutFailedPacks()
	manifest, err := m.encode(u.state, signer)
	if err != nil {
		return err
	}
	for _, v := range m.Volumes {
		if err := u.CheckPresent(ctx, v); err != nil {
			return fmt.Errorf("volume %s: %w", v, err)
		}
	}
	if err := u.checkNotDeleted(ctx); err != nil {
		return err
	}
	return u.bucket.Write(ctx, manifestName(u.state.header.Name()), manifest, sha256.Sum256(manifest))
}

// Manifest returns the sealed manifest that the bucket has for this state, or [ErrNoVolumes]. Unlike [ReadManifest], it
// checks that the cluster has signed it, so its volumes may be passed to [Upload.Finish] again.
func (u *Upload) Manifest(ctx context.Context) (Manifest, error) {
	m, h, err := readManifest(ctx, bucketObjects{u.bucket}, u.state.header.Name(), io.Discard)
	if err != nil {
		return Manifest{}, err
	}
	if err := h.belongsTo(u.state); err != nil {
		return Manifest{}, err
	}
	return m, nil
}

// ReadManifest returns the sealed manifest of a backup in a bucket, or [ErrNoVolumes]. It is whole, but anybody who
// may write to the bucket could have signed it.
func ReadManifest(ctx context.Context, b *bucket.Bucket, backup string) (Manifest, error) {
	m, _, err := readManifest(ctx, bucketObjects{b}, backup, io.Discard)
	return m, err
}

// readManifest also writes the manifest's bytes to out.
func readManifest(ctx context.Context, from objects, backup string, out io.Writer) (Manifest, head, error) {
	r, err := from.open(ctx, manifestName(backup))
	if errors.Is(err, fs.ErrNotExist) {
		return Manifest{}, head{}, ErrNoVolumes
	}
	if err != nil {
		return Manifest{}, head{}, err
	}
	defer r.Close()
	m, h, err := decode(io.TeeReader(r, out))
	if err != nil {
		return Manifest{}, head{}, err
	}
	if h.State != backup {
		return Manifest{}, head{}, fmt.Errorf("%w: it is that of %.200s", ErrDamagedManifest, h.State)
	}
	return m, h, nil
}
