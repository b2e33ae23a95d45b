package backupset

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/bucket"
)

// An Entry is what a bucket's listing tells of a backup.
type Entry struct {
	backupfile.Entry
	// HasState is false for what an interrupted deletion has left, or a release that knows of no manifest.
	HasState    bool
	HasManifest bool

	// finished is when the manifest was written, and marked when a deletion began, by the bucket's clock.
	finished, marked time.Time
}

// List returns a bucket's backups, of whatever cluster, oldest first.
func List(ctx context.Context, b *bucket.Bucket) ([]Entry, error) {
	found := map[string]Entry{}
	for object, err := range b.Objects(ctx, "") {
		if err != nil {
			return nil, err
		}
		name, suffix := object.Name, path.Ext(object.Name)
		if suffix == manifestSuffix || suffix == markSuffix {
			name = strings.TrimSuffix(name, suffix) + stateSuffix
		}
		parsed, ok := backupfile.Parse(name, 0)
		if !ok {
			continue
		}
		e := found[name]
		parsed.Size = e.Size
		e.Entry = parsed
		switch suffix {
		case manifestSuffix:
			e.HasManifest, e.finished = true, object.Written
		case markSuffix:
			e.marked = object.Written
		default:
			e.HasState, e.Size = true, object.Size
		}
		found[name] = e
	}
	return slices.SortedFunc(maps.Values(found), func(a, b Entry) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Name, b.Name))
	}), nil
}

// list returns the lineage's backups, oldest first.
func (l Lineage) list(ctx context.Context, b *bucket.Bucket) ([]Entry, error) {
	all, err := List(ctx, b)
	return slices.DeleteFunc(all, func(e Entry) bool { return LineageOf(e.Entry) != l }), err
}

// A Summary is what the start of a manifest says, unverified.
type Summary struct {
	// Captured and Missing are names of volumes.
	Captured, Missing []string
	// PackBytes is the size of the packs that the backup uses, which others may share.
	PackBytes int64
}

// Summarise reads only the start of a backup's manifest. If it has none, the error is [ErrNoVolumes].
func Summarise(ctx context.Context, b *bucket.Bucket, backup string) (Summary, error) {
	r, err := bucketObjects{b}.open(ctx, manifestName(backup))
	if errors.Is(err, fs.ErrNotExist) {
		return Summary{}, ErrNoVolumes
	}
	if err != nil {
		return Summary{}, err
	}
	defer r.Close()
	h, err := readHead(bufio.NewReader(r), io.Discard)
	if err != nil {
		return Summary{}, err
	}
	var s Summary
	for _, v := range h.Volumes {
		if v.Captured {
			s.Captured = append(s.Captured, v.Name)
		} else {
			s.Missing = append(s.Missing, v.Name)
		}
		s.PackBytes += v.PackBytes
	}
	return s, nil
}

// NewestWith returns for each of some volumes the newest backup in a bucket that holds it, if there is one. It looks
// only at those for which among is true, and skips those whose manifest is unusable.
func NewestWith(
	ctx context.Context, b *bucket.Bucket, volumes []string, among func(backupfile.Entry) bool,
) (map[string]string, error) {
	all, err := List(ctx, b)
	if err != nil {
		return nil, err
	}
	holders := map[string]string{}
	for _, e := range slices.Backward(all) {
		if !e.HasState || !e.HasManifest || !among(e.Entry) || len(holders) == len(volumes) {
			continue
		}
		s, err := Summarise(ctx, b, e.Name)
		if err != nil && !IsUnusable(err) && !errors.Is(err, ErrNoVolumes) {
			return nil, err
		}
		for _, volume := range s.Captured {
			if holders[volume] == "" && slices.Contains(volumes, volume) {
				holders[volume] = e.Name
			}
		}
	}
	return holders, nil
}

// IsUnusable reports whether a manifest has been read, and is damaged or of a later release.
func IsUnusable(err error) bool {
	return errors.Is(err, ErrDamagedManifest) || errors.Is(err, atomicfile.ErrNewer)
}
