// Package backups takes backups of a cluster, and gets at those that its controllers keep on their disks or in a
// bucket. Package restore brings a cluster back from one.
package backups

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/infile"
	"github.com/keelson-os/keelson/cli/outfile"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// Take has a controller make a new backup, and saves it at path.
func Take(ctx context.Context, cluster conn.Cluster, path string) error {
	return saveNew(ctx, cluster, path, func(out io.Writer) error {
		return cluster.OnController(ctx, func(ctx context.Context, s *conn.Session) error { return take(ctx, s, out) })
	})
}

// TakeFrom is like [Take], for a controller that is connected already.
func TakeFrom(ctx context.Context, cluster conn.Cluster, s *conn.Session, path string) error {
	return saveNew(ctx, cluster, path, func(out io.Writer) error { return take(ctx, s, out) })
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
func Save(ctx context.Context, cluster conn.Cluster, path string, fetch func(io.Writer) error) error {
	return save(ctx, cluster.UI, path, fetch, func(*backupfile.Reader) error { return nil })
}

// saveNew is like [Save], but the backup must be signed by the home's cluster.
func saveNew(ctx context.Context, cluster conn.Cluster, path string, fetch func(io.Writer) error) error {
	return save(ctx, cluster.UI, path, fetch, func(r *backupfile.Reader) error {
		if !cluster.Home.Knows(pki.CertificatesPEM(r.Signer)) {
			return errors.New("the backup is not signed by this cluster's CA")
		}
		return nil
	})
}

func save(
	ctx context.Context, u ui.UI, path string, fetch func(io.Writer) error, accept func(*backupfile.Reader) error,
) error {
	var header backupfile.Header
	err := outfile.Write(ctx, u, path, outfile.Backup(), func(f *os.File) error {
		if err := fetch(f); err != nil {
			return err
		}
		r, err := backupfile.NewReader(infile.FromStart(f))
		if err != nil {
			return err
		}
		if err := r.Verify(); err != nil {
			return err
		}
		header = r.Header
		return accept(r)
	})
	if err != nil {
		return err
	}
	u.Progress(fmt.Sprintf("%s is verified: %s.", path, Describe(header)))
	if err := header.Restorable(); err != nil {
		u.Progress("But " + err.Error() + ".")
	} else if !header.Examined {
		u.Progress("The release that took it did not examine its database. A restore does, before it changes anything.")
	}
	return nil
}

// Describe says what a backup holds, as a part of a sentence.
func Describe(h backupfile.Header) string {
	return fmt.Sprintf("the cluster %s as it was at %s", h.Cluster, h.Time.UTC().Format(time.DateTime+" UTC"))
}
