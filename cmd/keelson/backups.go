package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/spf13/cobra"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/services/backup/archive"
	"github.com/keelson-os/keelson/services/backup/bucket"
)

type backupRow struct {
	Name string `json:"name"`
	// Place is a node's name, or "s3".
	Place     string    `json:"place"`
	Time      time.Time `json:"time"`
	SizeBytes int64     `json:"sizeBytes"`
}

func (r backupRow) cells() []string {
	return []string{r.Name, r.Place, brief(time.Since(r.Time)), size(r.SizeBytes)}
}

func openBucket(configFile string) (*bucket.Bucket, error) {
	f, err := readConfig(configFile)
	if err != nil {
		return nil, err
	}
	switch s3 := f.Cluster.Backups.S3; {
	case s3 == nil:
		return nil, fmt.Errorf("%s has no backups.s3", configFile)
	case s3.SecretKey.Hidden():
		return nil, fmt.Errorf("%s has a mark in place of backups.s3.secretKey; put the key there", configFile)
	default:
		return bucket.Open(*s3, http.ProxyFromEnvironment)
	}
}

// listBackups asks the controllers, unless --node names another.
func (c *cli) listBackups(ctx context.Context) (rows []backupRow, err error) {
	nodes, err := c.controllers(ctx)
	for _, node := range nodes {
		err = errors.Join(err, c.on(ctx, node, bounded(func(ctx context.Context, s *session) error {
			reply, err := s.Recovery().ListBackups(ctx, &nodev1.ListBackupsRequest{})
			for _, b := range reply.GetBackups() {
				rows = append(rows, backupRow{b.GetName(), node.Name, b.GetTime().AsTime(), b.GetSizeBytes()})
			}
			return err
		})))
	}
	slices.SortStableFunc(rows, func(a, b backupRow) int { return a.Time.Compare(b.Time) })
	return rows, err
}

func (c *cli) backups() *cobra.Command {
	var configFile, to string
	list := report("list", "List the scheduled backups, oldest first", "NAME PLACE AGE SIZE", func(ctx context.Context, _ []string) (rows []backupRow, err error) {
		if configFile == "" {
			return c.listBackups(ctx)
		}
		b, err := openBucket(configFile)
		if err != nil {
			return nil, err
		}
		all, err := b.List(ctx)
		for _, e := range all {
			rows = append(rows, backupRow{e.Name, "s3", e.Time, e.Size})
		}
		return rows, err
	})
	fetch := command("fetch NAME", "Copy one of them to a file, and verify it", func(ctx context.Context, args []string) error {
		if _, ok := archive.Parse(args[0], 0); !ok {
			return fmt.Errorf(`%q is not the name of a backup; see "keelson backups list"`, args[0])
		}
		return c.saveBackup(cmp.Or(to, args[0]), false, func(out io.Writer) error {
			if configFile == "" {
				return c.fetchBackup(ctx, args[0], out)
			}
			b, err := openBucket(configFile)
			if err != nil {
				return err
			}
			return b.Get(ctx, args[0], out)
		})
	})
	fetch.Flags().StringVar(&to, "to", "", "the file (default: NAME)")
	for _, cmd := range []*cobra.Command{list, fetch} {
		cmd.Flags().StringVar(&configFile, "s3", "", "go to the bucket of this configuration file, which needs no cluster, and not to the controllers")
	}
	return group(&cobra.Command{Use: "backups", Short: "Get at the backups that controllers take by themselves"}, list, fetch)
}

func (c *cli) fetchBackup(ctx context.Context, name string, out io.Writer) error {
	rows, err := c.listBackups(ctx)
	i := slices.IndexFunc(rows, func(r backupRow) bool { return r.Name == name })
	if i < 0 {
		return errors.Join(fmt.Errorf(`there is no backup %q; see "keelson backups list"`, name), err)
	}
	node, err := c.find(ctx, rows[i].Place)
	if err != nil {
		return err
	}
	return c.on(ctx, node, func(ctx context.Context, s *session) error {
		stream, err := s.Recovery().FetchBackup(ctx, &nodev1.FetchBackupRequest{Name: name})
		return copyChunks(out, stream, err)
	})
}
