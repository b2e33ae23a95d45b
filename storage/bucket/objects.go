package bucket

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/keelson-os/keelson/base/retry"
)

// An Object is what a listing tells of one.
type Object struct {
	// Name is its path below the bucket's folder.
	Name string
	Size int64
	// Written is by the service's clock.
	Written time.Time
}

// Objects lists all that is below a directory, whose name ends in a slash. For "" it lists only the top of the
// bucket's folder. A listing that is not whole ends with an error.
func (b *Bucket) Objects(ctx context.Context, dir string) iter.Seq2[Object, error] {
	return func(yield func(Object, error) bool) {
		options := minio.ListObjectsOptions{Prefix: b.prefix + dir, Recursive: dir != ""}
		for found := range b.client.ListObjectsIter(ctx, b.name, options) {
			if found.Err != nil {
				yield(Object{}, b.failed("list", found.Err))
				return
			}
			if !strings.HasPrefix(found.Key, options.Prefix) || strings.HasSuffix(found.Key, "/") {
				continue
			}
			if !yield(Object{Name: found.Key[len(b.prefix):], Size: found.Size, Written: found.LastModified}, nil) {
				return
			}
		}
		if ctx.Err() != nil { // The client then stops without a word.
			yield(Object{}, b.failed("list", ctx.Err()))
		}
	}
}

// Write stores an object, whole or not at all. sum is its SHA-256, with which the call is signed.
func (b *Bucket) Write(ctx context.Context, name string, data []byte, sum [sha256.Size]byte) error {
	// Not every service checks that sum, and a bucket that locks its objects demands an MD5.
	weak := md5.Sum(data)
	_, err := minio.Core{Client: b.client}.PutObject(ctx, b.name, b.prefix+name,
		bytes.NewReader(data), int64(len(data)),
		base64.StdEncoding.EncodeToString(weak[:]), hex.EncodeToString(sum[:]),
		minio.PutObjectOptions{DisableContentSha256: true}) // which keeps the client from hashing it all again
	return b.failed("write to", err)
}

// Read opens an object.
func (b *Bucket) Read(ctx context.Context, name string) (io.ReadCloser, error) {
	body, _, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.name, b.prefix+name, minio.GetObjectOptions{})
	return body, b.failed("read "+name+" from", err)
}

// ReaderAt returns a reader of an object that makes one call for each read.
func (b *Bucket) ReaderAt(ctx context.Context, name string) io.ReaderAt {
	return rangeReader{ctx: ctx, bucket: b, name: name}
}

type rangeReader struct {
	ctx    context.Context
	bucket *Bucket
	name   string
}

// errBrokeOff is for a reply that began well. The client repeats only calls that fail before that.
var errBrokeOff = errors.New("the reply broke off")

func (r rangeReader) ReadAt(p []byte, offset int64) (n int, err error) {
	if len(p) == 0 {
		return 0, nil
	}
	for attempt := 1; ; attempt++ {
		n, err = r.readOnce(p, offset)
		if !errors.Is(err, errBrokeOff) || attempt == attempts || !retry.Sleep(r.ctx, minio.DefaultRetryUnit<<attempt) {
			break
		}
	}
	if err == nil && n < len(p) {
		return n, io.EOF
	}
	return n, r.bucket.failed("read "+r.name+" from", err)
}

// readOnce reads less than p holds only at the object's end.
func (r rangeReader) readOnce(p []byte, offset int64) (int, error) {
	var options minio.GetObjectOptions
	if err := options.SetRange(offset, offset+int64(len(p))-1); err != nil {
		return 0, err
	}
	b := r.bucket
	body, info, header, err := minio.Core{Client: b.client}.GetObject(r.ctx, b.name, b.prefix+r.name, options)
	if minio.ToErrorResponse(err).StatusCode == http.StatusRequestedRangeNotSatisfiable {
		return 0, nil
	}
	if errors.Is(err, io.EOF) { // The connection's end is not to be taken for the object's.
		return 0, errors.New(err.Error())
	}
	if err != nil {
		return 0, err
	}
	defer body.Close()
	if offset > 0 && header.Get("Content-Range") == "" {
		return 0, errors.New("the service does not send parts of objects")
	}
	if info.Size >= 0 {
		p = p[:min(int64(len(p)), info.Size)]
	}
	n, err := io.ReadFull(body, p)
	if err != nil {
		return n, fmt.Errorf("%w: %s", errBrokeOff, err.Error())
	}
	return n, nil
}
