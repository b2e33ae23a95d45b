// Package bucket keeps backups in a service with Amazon S3's API.
package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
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

// attempts is how often a call is made before it fails, if its failure may pass.
const attempts = 4

// A Bucket holds backups under one prefix of an S3 bucket. It is safe for concurrent use.
type Bucket struct {
	client    *minio.Client
	transport *http.Transport
	name      string
	// prefix is empty, or ends in a slash.
	prefix string
}

// Open returns a bucket without calling the service. The argument proxy is as in an [http.Transport].
func Open(s config.S3, proxy func(*http.Request) (*url.URL, error)) (*Bucket, error) {
	endpoint, err := url.Parse(s.Endpoint)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy:               proxy,
		TLSClientConfig:     pki.Outside(s.Authorities),
		DialContext:         dial,
		TLSHandshakeTimeout: time.Minute,
		MaxIdleConnsPerHost: 16,
		IdleConnTimeout:     15 * time.Second, // Amazon closes a connection that has been idle for 20.
		DisableCompression:  true,
	}
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds:      credentials.NewStaticV4(s.AccessKey, string(s.SecretKey), ""),
		Secure:     endpoint.Scheme == "https",
		Region:     s.Region,
		MaxRetries: attempts,
		Transport:  transport,
	})
	if err != nil {
		return nil, err
	}
	prefix := strings.Trim(s.Folder, "/")
	if prefix != "" {
		prefix += "/"
	}
	return &Bucket{client: client, transport: transport, name: s.Bucket, prefix: prefix}, nil
}

// Close closes the connections that are kept for further calls. They also end by themselves, a little later.
func (b *Bucket) Close() { b.transport.CloseIdleConnections() }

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

// IsMissing reports whether the service has no object of the name that was asked for.
func IsMissing(err error) bool {
	refusal, ok := errors.AsType[minio.ErrorResponse](err)
	return ok && refusal.Code == minio.NoSuchKey
}

// List returns the bucket's backups, of whatever cluster, oldest first.
func (b *Bucket) List(ctx context.Context) ([]backupfile.Entry, error) {
	var all []backupfile.Entry
	for object, err := range b.Objects(ctx, "") {
		if err != nil {
			return nil, err
		}
		if entry, ok := backupfile.Parse(object.Name, object.Size); ok {
			all = append(all, entry)
		}
	}
	backupfile.Sort(all)
	return all, nil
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

// Remove deletes an object. One that is not there is no error.
func (b *Bucket) Remove(ctx context.Context, name string) error {
	err := b.client.RemoveObject(ctx, b.name, b.prefix+name, minio.RemoveObjectOptions{})
	if IsMissing(err) { // Amazon does not say so, but other services do.
		return nil
	}
	return b.failed("delete from", err)
}
