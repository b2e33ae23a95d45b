package backups

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/keelson-os/keelson/cli/infile"
	"github.com/keelson-os/keelson/storage/bucket"
)

// A bucketStore is the bucket that a configuration file names.
type bucketStore struct{ configFile string }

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
	entries, err := b.List(ctx)
	var all []Backup
	for _, e := range entries {
		all = append(all, Backup{Name: e.Name, Place: "s3", Time: e.Time, SizeBytes: e.Size})
	}
	return all, err
}

func (s bucketStore) fetch(ctx context.Context, name string, out io.Writer) error {
	b, err := s.open()
	if err != nil {
		return err
	}
	return b.Get(ctx, name, out)
}

func (s bucketStore) remove(ctx context.Context, backup Backup) error {
	b, err := s.open()
	if err != nil {
		return err
	}
	return b.Remove(ctx, backup.Name)
}
