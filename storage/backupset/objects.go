package backupset

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"strings"
	"time"

	"github.com/keelson-os/keelson/storage/bucket"
)

// objects are those of a bucket's folder, or of a file.
type objects interface {
	// open returns fs.ErrNotExist if there is none of the name.
	open(ctx context.Context, name string) (io.ReadCloser, error)
	readerAt(ctx context.Context, name string) io.ReaderAt
	list(ctx context.Context, dir string) iter.Seq2[bucket.Object, error]
}

type bucketObjects struct{ bucket *bucket.Bucket }

func (o bucketObjects) open(ctx context.Context, name string) (io.ReadCloser, error) {
	r, err := o.bucket.Read(ctx, name)
	if bucket.IsMissing(err) {
		return nil, fs.ErrNotExist
	}
	return r, err
}

func (o bucketObjects) readerAt(ctx context.Context, name string) io.ReaderAt {
	return o.bucket.ReaderAt(ctx, name)
}

func (o bucketObjects) list(ctx context.Context, dir string) iter.Seq2[bucket.Object, error] {
	return o.bucket.Objects(ctx, dir)
}

type fileObjects map[string]*io.SectionReader

func (o fileObjects) open(_ context.Context, name string) (io.ReadCloser, error) {
	if o[name] == nil {
		return nil, fs.ErrNotExist
	}
	return io.NopCloser(fromStart(o[name])), nil
}

func (o fileObjects) readerAt(_ context.Context, name string) io.ReaderAt {
	if o[name] == nil {
		return missingObject{}
	}
	return o[name]
}

func (o fileObjects) list(_ context.Context, dir string) iter.Seq2[bucket.Object, error] {
	return func(yield func(bucket.Object, error) bool) {
		for name, content := range o {
			if strings.HasPrefix(name, dir) && !yield(bucket.Object{Name: name, Size: content.Size()}, nil) {
				return
			}
		}
	}
}

type missingObject struct{}

func (missingObject) ReadAt([]byte, int64) (int, error) { return 0, fs.ErrNotExist }

// A MissingPackError says that some of a volume's packs are not there, or have another size.
type MissingPackError struct {
	// Pack is the name of the first.
	Pack  string
	Count int
}

func (e MissingPackError) Error() string {
	if e.Count == 1 {
		return fmt.Sprintf("the pack %s is missing or cut short", e.Pack)
	}
	return fmt.Sprintf("%d packs are missing or cut short, such as %s", e.Count, e.Pack)
}

// checkPresent takes the packs that were written up to doomed for missing, unless that is zero.
func checkPresent(ctx context.Context, in objects, l Lineage, v Volume, doomed time.Time) error {
	if len(v.Packs) == 0 {
		return nil
	}
	absent := make(map[Sum]int64, len(v.Packs))
	for _, p := range v.Packs {
		absent[p.Sum] = p.Size
	}
	for object, err := range in.list(ctx, l.volumeDir(v.Name)) {
		if err != nil {
			return err
		}
		stays := doomed.IsZero() || object.Written.After(doomed)
		if _, sum, ok := l.parsePack(object.Name); ok && stays && absent[sum] == object.Size {
			delete(absent, sum)
		}
	}
	for _, p := range v.Packs {
		if _, missing := absent[p.Sum]; missing {
			return MissingPackError{Pack: l.packName(v.Name, p.Sum), Count: len(absent)}
		}
	}
	return nil
}
