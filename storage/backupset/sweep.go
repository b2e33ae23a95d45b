package backupset

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson-os/keelson/storage/bucket"
)

// deletesAtOnce is how many packs are deleted side by side.
const deletesAtOnce = 8

// Freed says how much has been deleted.
type Freed struct {
	Packs int
	Bytes int64
}

// A use says which packs some manifests need.
type use struct {
	// packs has the first 8 bytes of each one's hash. A collision only spares a pack.
	packs map[uint64]struct{}
	// lastHeld is when the last manifest that holds a volume was written, by the bucket's clock.
	lastHeld map[string]time.Time
}

func (u use) has(sum Sum) bool {
	_, found := u.packs[binary.BigEndian.Uint64(sum[:])]
	return found
}

// readUse reads the manifests of some backups, one at a time.
func readUse(ctx context.Context, b *bucket.Bucket, backups []Entry) (use, error) {
	u := use{packs: map[uint64]struct{}{}, lastHeld: map[string]time.Time{}}
	for _, e := range backups {
		if !e.HasManifest {
			continue
		}
		m, err := ReadManifest(ctx, b, e.Name)
		if errors.Is(err, ErrDamagedManifest) {
			return use{}, fmt.Errorf(`%s: %w; delete it with "keelson backups delete --s3"`, e.Name, err)
		}
		if err != nil { // even for one that is gone, since the listing and the object then disagree
			return use{}, fmt.Errorf("read the list of volumes of %s: %w", e.Name, err)
		}
		for _, v := range m.Volumes {
			if v.Captured() && e.finished.After(u.lastHeld[v.Name]) {
				u.lastHeld[v.Name] = e.finished
			}
			for _, p := range v.Packs {
				u.packs[binary.BigEndian.Uint64(p.Sum[:])] = struct{}{}
			}
		}
	}
	return u, nil
}

// sweep deletes those of a lineage's packs that are dead. It calls check before each, with what has gone so far.
func sweep(
	ctx context.Context,
	b *bucket.Bucket,
	l Lineage,
	check func(context.Context, Freed) error,
	dead func(StoredPack) bool,
) (Freed, error) {
	deletes, ctx := errgroup.WithContext(ctx)
	deletes.SetLimit(deletesAtOnce)
	var freed Freed
	var err error
	for p, listErr := range l.packsIn(ctx, b, l.dir()) {
		if listErr == nil && !dead(p) {
			continue
		}
		err = listErr
		if err == nil {
			err = check(ctx, freed)
		}
		if err != nil {
			break
		}
		deletes.Go(func() error { return b.Remove(ctx, l.packName(p.Volume, p.Sum)) })
		freed.Packs++
		freed.Bytes += p.Size
	}
	if deleteErr := deletes.Wait(); deleteErr != nil { // It has cancelled the rest, and so explains their errors.
		return Freed{}, deleteErr
	}
	return freed, err
}
