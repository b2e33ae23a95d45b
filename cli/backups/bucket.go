package backups

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/keelson-os/keelson/cli/infile"
	"github.com/keelson-os/keelson/cli/outfile"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/storage/backupset"
	"github.com/keelson-os/keelson/storage/bucket"
)

// readsAtOnce is how many manifests a listing reads side by side.
const readsAtOnce = 8

// A bucketStore is the bucket that a configuration file names.
type bucketStore struct {
	configFile string
	ui         ui.UI
	// withRemains also lists what an interrupted deletion has left of a backup.
	withRemains bool
}

func (s bucketStore) open() (*bucket.Bucket, error) {
	f, err := infile.Config(s.configFile)
	if err != nil {
		return nil, err
	}
	s3 := f.Cluster.Backups.S3
	if s3 == nil {
		return nil, fmt.Errorf("%s has no backups.s3", s.configFile)
	}
	if s3.SecretKey.Hidden() {
		return nil, fmt.Errorf("%s has a placeholder for backups.s3.secretKey; put the key there", s.configFile)
	}
	return bucket.Open(*s3, http.ProxyFromEnvironment)
}

func (s bucketStore) list(ctx context.Context) ([]Backup, error) {
	b, err := s.open()
	if err != nil {
		return nil, err
	}
	defer b.Close()
	entries, err := backupset.List(ctx, b)
	if err != nil {
		return nil, err
	}
	entries = slices.DeleteFunc(entries, func(e backupset.Entry) bool { return !e.HasState && !s.withRemains })
	all := make([]Backup, len(entries))
	var reads errgroup.Group
	reads.SetLimit(readsAtOnce)
	for i, e := range entries {
		all[i] = Backup{Name: e.Name, Place: "s3", Time: e.Time, SizeBytes: e.Size}
		reads.Go(func() (err error) {
			all[i].Volumes, err = volumesOf(ctx, b, e)
			return err
		})
	}
	if err := reads.Wait(); err != nil && ctx.Err() == nil { // A key that may only list still gets the names.
		s.ui.Progress("Not all volumes are listed: " + err.Error())
	}
	return all, ctx.Err()
}

// fetch writes the backup as one file, with its volumes.
func (s bucketStore) fetch(ctx context.Context, name string, out *os.File) error {
	b, err := s.open()
	if err != nil {
		return err
	}
	defer b.Close()
	state, err := outfile.Nameless()
	if err != nil {
		return err
	}
	defer state.Close()
	if err := b.Get(ctx, name, state); err != nil {
		return err
	}
	set, err := openNamed(state, name)
	if err != nil {
		return err
	}
	if set.Header.Epoch != "" {
		set.UseBucket(b)
		if _, err := set.Manifest(ctx); errors.Is(err, backupset.ErrNoVolumes) {
			s.ui.Progress(name + " is unfinished: the bucket has the cluster's state, and none of its volumes.")
		}
	}
	meter := newMeter(s.ui)
	return set.WriteFile(ctx, out, func(done, total int64) { meter.show("fetching the volumes: " + part(done, total)) })
}

func (s bucketStore) removeAll(ctx context.Context, copies []Backup) error {
	b, err := s.open()
	if err != nil {
		return err
	}
	defer b.Close()
	var names []string
	for _, backup := range copies {
		names = append(names, backup.Name)
	}
	meter := newMeter(s.ui)
	describe := func(f backupset.Freed) string {
		return fmt.Sprintf("s3: deleted %s (%sB) that no other backup uses", count(f.Packs, "pack"), ui.Size(f.Bytes))
	}
	deleted, err := backupset.Delete(ctx, b, names, func(f backupset.Freed) { meter.show(describe(f)) })
	if err != nil {
		return fmt.Errorf("%w; the other backups are whole, and the command can be run again: "+
			"until then the cluster may wait with its volumes for an hour, and then upload them anew", err)
	}
	for _, name := range names {
		s.ui.Progress("s3: deleted " + name)
	}
	if deleted.Packs > 0 {
		s.ui.Progress(describe(deleted.Freed))
	}
	for _, why := range deleted.Left {
		s.ui.Progress("Packs of volumes are left, until the cluster prunes them or you delete the last backup of " +
			"their epoch: " + why.Error())
	}
	return nil
}
