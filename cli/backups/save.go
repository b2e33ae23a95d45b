// Package backups takes backups of a cluster, and gets at those on its nodes' disks or in a bucket.
// Package restore brings a cluster back from one.
package backups

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/outfile"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/backupset"
)

// TakeState has a controller make a new backup of the cluster's state alone, and saves it at path.
func TakeState(ctx context.Context, cluster conn.Cluster, path string) error {
	_, err := saveNew(ctx, cluster, path, func(out *os.File) error {
		return cluster.OnController(ctx, func(ctx context.Context, s *conn.Session) error { return take(ctx, s, out) })
	})
	return err
}

// TakeFrom is like [TakeState], for a controller that is connected already.
func TakeFrom(ctx context.Context, cluster conn.Cluster, s *conn.Session, path string) error {
	_, err := saveNew(ctx, cluster, path, func(out *os.File) error { return take(ctx, s, out) })
	return err
}

func take(ctx context.Context, s *conn.Session, out io.Writer) error {
	stream, err := s.Recovery().TakeBackup(ctx, &nodev1.TakeBackupRequest{})
	if err != nil {
		return err
	}
	return conn.CopyChunks(out, stream)
}

// Save saves the backup that fetch writes, which may be of any cluster. The file gets its name only once it has been
// verified. If that would overwrite a file of another kind, the user is asked before fetch is called.
func Save(ctx context.Context, cluster conn.Cluster, path string, fetch func(*os.File) error) error {
	m, err := save(ctx, cluster.UI, path, fetch, func(*backupset.Set) error { return nil })
	for _, v := range m.Missing() {
		cluster.UI.Progress(fmt.Sprintf("The backup is partial: it lacks the volume %s.", v))
	}
	return err
}

// saveNew is like [save], but the backup must be signed by the home's cluster. It says by which CA, since a home that
// has never known the cluster must be told, and the consoles that show it may be gone by then.
func saveNew(ctx context.Context, cluster conn.Cluster, path string, fetch func(*os.File) error) (
	backupset.Manifest, error,
) {
	var authority string
	m, err := save(ctx, cluster.UI, path, fetch, func(s *backupset.Set) error {
		if !cluster.Home.Knows(pki.CertificatesPEM(s.Signer)) {
			return errors.New("the backup is not signed by this cluster's CA")
		}
		authority = token.Hash(s.Signer)[:minSignerHash]
		return nil
	})
	if err == nil {
		cluster.UI.Progress("To open it from a new home, you need the recovery key and --authority " + authority +
			". Record that with the key.")
	}
	return m, err
}

// save returns the sealed manifest of what it has saved, which is empty for a state alone.
func save(
	ctx context.Context, u ui.UI, path string, fetch func(*os.File) error, accept func(*backupset.Set) error,
) (backupset.Manifest, error) {
	var header backupfile.Header
	var m backupset.Manifest
	err := outfile.Write(ctx, u, path, outfile.Backup(), func(f *os.File) error {
		if err := fetch(f); err != nil {
			return err
		}
		set, err := backupset.Open(f)
		if err != nil {
			return err
		}
		if err := accept(set); err != nil {
			return err
		}
		header = set.Header
		if m, err = checkPacks(ctx, u, set); err != nil {
			return err
		}
		return keepOlder(ctx, u, path, m)
	})
	if err != nil {
		return backupset.Manifest{}, err
	}
	verdict := "verified"
	if len(m.Missing()) > 0 {
		verdict = "partial, but what it holds is sound"
	}
	u.Progress(fmt.Sprintf("%s is %s: %s.", path, verdict, Describe(header)))
	if held := len(m.Volumes) - len(m.Missing()); held > 0 {
		u.Progress(fmt.Sprintf("It holds %s, in %sB.", count(held, "volume"), ui.Size(m.PackBytes())))
	}
	if err := header.Restorable(); err != nil {
		u.Progress("But " + err.Error() + ".")
	} else if !header.Examined {
		u.Progress("The release that took it did not examine its database. A restore does, before it changes anything.")
	}
	return m, nil
}

// checkPacks checks all that can be checked of a backup's volumes with no key.
func checkPacks(ctx context.Context, u ui.UI, set *backupset.Set) (backupset.Manifest, error) {
	m, err := set.Manifest(ctx)
	if errors.Is(err, backupset.ErrNoVolumes) {
		return m, nil
	}
	if err != nil {
		return m, err
	}
	meter, done, total := newMeter(u), int64(0), m.PackBytes()
	for _, v := range m.Volumes {
		err := set.ReadPacks(ctx, v, func(_ string, pack []byte) error {
			done += int64(len(pack))
			meter.show("checking the file: " + part(done, total))
			return nil
		})
		if err != nil {
			return m, fmt.Errorf("volume %s: %w", v, err)
		}
	}
	return m, set.CheckEnd()
}

// Describe says what a backup holds, as a part of a sentence.
func Describe(h backupfile.Header) string {
	return fmt.Sprintf("the cluster %s as it was at %s", h.Cluster, h.Time.UTC().Format(time.DateTime+" UTC"))
}
