// Package bucket keeps backups in a service with Amazon S3's API.
package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// A Bucket holds backups under one prefix of an S3 bucket.
type Bucket struct {
	client *minio.Client
	name   string
	// prefix is empty, or ends in a slash.
	prefix string
}

// Open returns a bucket without calling the service. The argument proxy is as in an [http.Transport].
func Open(s config.S3, proxy func(*http.Request) (*url.URL, error)) (*Bucket, error) {
	endpoint, err := url.Parse(s.Endpoint)
	if err != nil {
		return nil, err
	}
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds:      credentials.NewStaticV4(s.AccessKey, string(s.SecretKey), ""),
		Secure:     endpoint.Scheme == "https",
		Region:     s.Region,
		MaxRetries: 2,
		Transport: &http.Transport{
			Proxy:                 proxy,
			TLSClientConfig:       pki.Outside(s.Authorities),
			DialContext:           (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
			TLSHandshakeTimeout:   time.Minute,
			ResponseHeaderTimeout: 5 * time.Minute,
			DisableKeepAlives:     true,
			DisableCompression:    true,
		},
	})
	if err != nil {
		return nil, err
	}
	prefix := strings.Trim(s.Folder, "/")
	if prefix != "" {
		prefix += "/"
	}
	return &Bucket{client: client, name: s.Bucket, prefix: prefix}, nil
}

// failed adds to an error what was tried, and on which bucket. It returns nil for nil.
func (b *Bucket) failed(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s the bucket %s at %s: %w", what, b.name, b.client.EndpointURL().Host, err)
}

// IsDenied reports whether the service knows the key, and does not allow it what was tried.
func IsDenied(err error) bool {
	refusal, ok := errors.AsType[minio.ErrorResponse](err)
	return ok && refusal.Code == minio.AccessDenied
}

// List returns the bucket's backups, of whatever cluster, oldest first.
func (b *Bucket) List(ctx context.Context) ([]backupfile.Entry, error) {
	var all []backupfile.Entry
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix}) {
		if object.Err != nil {
			return nil, b.failed("list", object.Err)
		}
		if entry, ok := backupfile.Parse(strings.TrimPrefix(object.Key, b.prefix), object.Size); ok {
			all = append(all, entry)
		}
	}
	backupfile.Sort(all)
	return all, ctx.Err()
}

// Put stores a file, whole or not at all. The service checks each part against its MD5.
func (b *Bucket) Put(ctx context.Context, e backupfile.Entry, f *os.File) error {
	options := minio.PutObjectOptions{SendContentMd5: true, PartSize: 8 << 20, NumThreads: 1}
	_, err := b.client.PutObject(ctx, b.name, b.prefix+e.Name, f, e.Size, options)
	return b.failed("write to", err)
}

// Get copies a backup to out.
func (b *Bucket) Get(ctx context.Context, name string, out io.Writer) error {
	object, err := b.client.GetObject(ctx, b.name, b.prefix+name, minio.GetObjectOptions{})
	if err != nil {
		return b.failed("read "+name+" from", err)
	}
	defer object.Close()
	_, err = io.Copy(out, object)
	return b.failed("read "+name+" from", err)
}

// Header returns what a backup says of itself, unverified. It reads only the start.
func (b *Bucket) Header(ctx context.Context, name string) (backupfile.Header, error) {
	object, err := b.client.GetObject(ctx, b.name, b.prefix+name, minio.GetObjectOptions{})
	if err != nil {
		return backupfile.Header{}, b.failed("read "+name+" from", err)
	}
	defer object.Close()
	r, err := backupfile.NewReader(object)
	if err != nil {
		return backupfile.Header{}, b.failed("read "+name+" from", err)
	}
	return r.Header, nil
}

// Remove deletes a backup.
func (b *Bucket) Remove(ctx context.Context, name string) error {
	return b.failed("delete from", b.client.RemoveObject(ctx, b.name, b.prefix+name, minio.RemoveObjectOptions{}))
}
