package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/storage/backupfile"
)

func (c *cli) backup() *cobra.Command {
	return command(
		"backup FILE",
		"Write a backup of the cluster, without its volumes, that only the recovery key opens",
		func(ctx context.Context, args []string) error {
			return c.saveBackup(ctx, args[0], true, func(out io.Writer) error {
				return c.onController(ctx, func(ctx context.Context, s *session) error {
					stream, err := s.Recovery().TakeBackup(ctx, &nodev1.TakeBackupRequest{})
					return copyChunks(out, stream, err)
				})
			})
		},
	)
}

// saveBackup gives the file its name only once it has been verified. A fresh one must be signed by this home's cluster.
func (c *cli) saveBackup(ctx context.Context, path string, fresh bool, fetch func(io.Writer) error) error {
	var r *backupfile.Reader
	err := c.produce(ctx, path, backupKind(), func(f *os.File) (err error) {
		if err := fetch(f); err != nil {
			return err
		}
		if r, err = backupfile.NewReader(fromStart(f)); err != nil {
			return err
		}
		if err := r.Verify(); err != nil || !fresh || c.home.Knows(pki.CertificatesPEM(r.Signer)) {
			return err
		}
		return errors.New("the backup is not signed by this cluster's authority")
	})
	if err != nil {
		return err
	}
	progress(fmt.Sprintf("%s is verified: %s.", path, describeBackup(r.Header)))
	if err := r.Restorable(); err != nil {
		progress("But " + err.Error() + ".")
	} else if !r.Examined {
		progress("The release that took it did not examine its database. A restore does, before it changes anything.")
	}
	return nil
}

func describeBackup(h backupfile.Header) string {
	return fmt.Sprintf("the cluster %s as it was at %s", h.Cluster, h.Time.UTC().Format(time.DateTime+" UTC"))
}
