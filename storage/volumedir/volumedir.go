// Package volumedir lists the local volumes on a disk, and restores one so that it appears whole or not at all.
//
// A restore builds its tree in a work directory beside the volumes, and holds a lock on that. When the tree is on the
// disk it writes a plan there, a document "keelson-volume-restore", and then renames the tree, or exchanges it with the
// volume that it replaces. That one step decides. The plan has the new tree's inode, so whoever finds the work
// directory after a power cut can tell whether the step was taken, and then either finishes or discards the restore.
package volumedir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/keelson-os/keelson/storage/quota"
)

const (
	// RecordSuffix follows a directory's name, to make that of its record.
	RecordSuffix = ".json"
	// MaxRecord is the size of a record that a restore may bring.
	MaxRecord = 64 << 10
	// MaxName leaves room in a file name for RecordSuffix, and for what is added while a record is being written.
	MaxName = 238
)

// The ways in which a restore is refused. It has then changed nothing.
var (
	ErrInvalid = errors.New("the volume cannot be restored as asked")
	ErrExists  = errors.New("the name is taken")
	ErrNoRoom  = errors.New("the disk has no room for the volume")
)

// A Dir is the directory that holds a disk's volumes.
type Dir struct {
	Path string
	// Quotas says that the filesystem has project quotas, which volumes then get.
	Quotas bool
	// Reserve returns how much a restore must leave free on a filesystem of that size. It may be nil.
	Reserve func(total Space) Space
}

// A Volume is a directory, with the bytes of its record. Those are nil if it has none, or one that is too large.
type Volume struct {
	Name   string
	Record []byte
}

// List returns the volumes, sorted by name. It first settles restores that were interrupted.
func (d Dir) List() ([]Volume, error) {
	_ = Sweep(d.Path) // What cannot be settled is not a volume yet, and the service "volumes" reports it.
	entries, err := os.ReadDir(d.Path)
	if err != nil {
		return nil, err
	}
	var volumes []Volume
	for _, entry := range entries {
		if !entry.IsDir() || strings.HasSuffix(entry.Name(), quota.Unfinished) {
			continue
		}
		record, err := d.record(entry.Name())
		if err != nil {
			return nil, err
		}
		volumes = append(volumes, Volume{entry.Name(), record})
	}
	return volumes, nil
}

func (d Dir) path(name string) string { return filepath.Join(d.Path, name) }

func (d Dir) record(name string) ([]byte, error) {
	if len(name) > MaxName {
		return nil, nil
	}
	path := d.path(name + RecordSuffix)
	info, err := os.Lstat(path)
	if err == nil && (!info.Mode().IsRegular() || info.Size() > MaxRecord) {
		return nil, nil
	}
	record, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return record, err
}

// namePattern is that of a PersistentVolume's name: a DNS subdomain.
var namePattern = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)

func checkName(name string) error {
	switch {
	case len(name) > MaxName:
		return fmt.Errorf("%w: a name is longer than %d bytes", ErrInvalid, MaxName)
	case !namePattern.MatchString(name), strings.HasSuffix(name, RecordSuffix),
		strings.HasSuffix(name, quota.Unfinished):
		return fmt.Errorf("%w: %q is not a name for a volume's directory", ErrInvalid, name)
	}
	return nil
}
