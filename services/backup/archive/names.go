package archive

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"time"
)

const stamp = "20060102T150405Z"

var namePattern = regexp.MustCompile(`^[a-z0-9-]+-([a-z0-9]{8})-(\d{8}T\d{6}Z)\.backup$`)

// Name is that of a scheduled backup's file: CLUSTER-ID-TIME.backup.
func (h Header) Name() string {
	return h.Cluster + "-" + h.ID + "-" + h.Time.UTC().Format(stamp) + ".backup"
}

// An Entry is a backup, as far as a listing tells.
type Entry struct {
	Name, ID string
	Time     time.Time
	Size     int64
}

// Parse reports whether a name is one that [Header.Name] makes.
func Parse(name string, size int64) (Entry, bool) {
	parts := namePattern.FindStringSubmatch(name)
	if parts == nil {
		return Entry{}, false
	}
	taken, err := time.Parse(stamp, parts[2])
	return Entry{name, parts[1], taken, size}, err == nil
}

// Sort puts the oldest first.
func Sort(all []Entry) {
	slices.SortFunc(all, func(a, b Entry) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Name, b.Name)) })
}

// List returns the backups in a folder, sorted.
func List(dir string) (all []Entry, err error) {
	files, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, f := range files {
		if info, gone := f.Info(); gone == nil {
			if entry, ok := Parse(f.Name(), info.Size()); ok {
				all = append(all, entry)
			}
		}
	}
	Sort(all)
	return all, err
}
