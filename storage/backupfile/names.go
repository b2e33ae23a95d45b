package backupfile

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

const timeLayout = "20060102T150405Z"

// namePattern captures a name's ID, epoch and time. An ID is in base32, which has no 0. An epoch begins with a 0, so a
// name without an epoch cannot be misread.
var namePattern = regexp.MustCompile(`^[a-z0-9-]+?-([a-z0-9]{8})(?:-(0[a-z2-7]{7}))?-(\d{8}T\d{6}Z)\.backup$`)

// Placeholder is the name of a cluster that is bootstrapped only so that a backup can be restored over it.
const Placeholder = "awaiting-restore"

// NewID returns a new [Header.ID].
func NewID() string { return strings.ToLower(rand.Text()[:8]) }

// NewEpoch returns a new [Header.Epoch].
func NewEpoch() string { return "0" + NewID()[1:] }

// Name returns the name of the backup's file: CLUSTER-ID-EPOCH-TIME.backup, or for a kept one
// CLUSTER-NODE-WHY-ID-TIME.backup.
//
// A release that knows no epochs takes the epoch for the ID of another cluster, and so leaves the file in its bucket.
func (h Header) Name() string {
	parts := []string{h.Cluster, h.ID}
	if h.Kept != "" {
		parts = []string{h.Cluster, h.Node, h.Kept, h.ID}
	} else if h.Epoch != "" {
		parts = append(parts, h.Epoch)
	}
	return strings.Join(parts, "-") + "-" + h.Time.UTC().Format(timeLayout) + ".backup"
}

// An Entry is what a listing tells of a backup, without opening it.
type Entry struct {
	Name, ID, Epoch string
	Time            time.Time
	Size            int64
	// Kept is [Header.Kept]. Only [ListAll] sets it.
	Kept string
}

// Parse returns the entry for a file, and whether its name is one that [Header.Name] makes.
func Parse(name string, size int64) (Entry, bool) {
	parts := namePattern.FindStringSubmatch(name)
	if parts == nil {
		return Entry{}, false
	}
	taken, err := time.Parse(timeLayout, parts[3])
	return Entry{Name: name, ID: parts[1], Epoch: parts[2], Time: taken, Size: size}, err == nil
}

// Sort puts the oldest first.
func Sort(all []Entry) {
	slices.SortFunc(all, func(a, b Entry) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Name, b.Name)) })
}

// List returns the backups in a directory, oldest first. A directory that is not there has none.
func List(dir string) ([]Entry, error) {
	files, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var all []Entry
	for _, file := range files {
		info, err := file.Info()
		if err != nil { // it has been deleted meanwhile
			continue
		}
		if entry, ok := Parse(file.Name(), info.Size()); ok {
			all = append(all, entry)
		}
	}
	Sort(all)
	return all, err
}

// KeptIn returns the directory of a node's kept backups, given that of its scheduled ones.
// No release's retention looks into it.
func KeptIn(dir string) string { return filepath.Join(dir, "kept") }

// ListAll returns a node's scheduled and kept backups, sorted.
func ListAll(dir string) ([]Entry, error) {
	all, err := List(dir)
	if err != nil {
		return nil, err
	}
	kept, err := List(KeptIn(dir))
	if err != nil {
		return nil, err
	}
	for _, e := range kept {
		h, _ := ReadHeader(filepath.Join(KeptIn(dir), e.Name)) // a damaged one is listed too, so that it can be deleted
		e.Kept = cmp.Or(h.Kept, "unreadable")
		all = append(all, e)
	}
	Sort(all)
	return all, nil
}

// Find returns the path of a scheduled or a kept backup, or an [fs.ErrNotExist].
func Find(dir, name string) (string, error) {
	if _, ok := Parse(name, 0); !ok {
		return "", fs.ErrNotExist
	}
	path := filepath.Join(dir, name)
	_, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		path = filepath.Join(KeptIn(dir), name)
		_, err = os.Stat(path)
	}
	return path, err
}

// ReadHeader returns what a file says of itself, unverified.
func ReadHeader(path string) (Header, error) {
	f, err := os.Open(path)
	if err != nil {
		return Header{}, err
	}
	defer f.Close()
	r, err := NewReader(f)
	if err != nil {
		return Header{}, err
	}
	return r.Header, nil
}
