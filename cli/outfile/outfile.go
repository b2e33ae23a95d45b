package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/image/installerimage"
	"github.com/keelson-os/keelson/image/update"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// A fileKind is what a command writes, and so may replace without asking.
type fileKind struct {
	name string
	is   func(*os.File) bool
}

func mediumKind() fileKind { return fileKind{"a Keelson medium", installerimage.Is} }
func imageKind() fileKind {
	return fileKind{"an unused Keelson disk image", installerimage.IsUnusedImage}
}

func updateKind() fileKind {
	return fileKind{"a Keelson update", func(f *os.File) bool { return update.Is(fromStart(f)) }}
}

func backupKind() fileKind {
	return fileKind{"a Keelson backup", func(f *os.File) bool {
		_, err := backupfile.NewReader(fromStart(f))
		return err == nil || errors.Is(err, backupfile.ErrDamaged)
	}}
}

// A licence says what a new file may take the place of.
type licence struct {
	kind fileKind
	// agreed is a file of another kind, as it was when the user agreed to lose it. It may be nil.
	agreed fs.FileInfo
}

// covers reports whether path is free, or holds nothing that the user would miss.
func (l licence) covers(path string) bool {
	entry, err := os.Lstat(path)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	if was := l.agreed; was != nil && os.SameFile(entry, was) {
		return entry.Size() == was.Size() && entry.ModTime().Equal(was.ModTime())
	}
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return false
	}
	if info.Size() == 0 { // as mktemp leaves it
		return true
	}
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	return l.kind.is(f)
}

// licenceFor asks the user, unless path is free or holds a file of the kind.
func (c *cli) licenceFor(ctx context.Context, path string, kind fileKind) (l licence, err error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return l, fmt.Errorf("%s is not a regular file; write a file, and copy that to a device with dd", path)
	}
	if l.kind = kind; l.covers(path) {
		return l, nil
	}
	if l.agreed, err = os.Lstat(path); err != nil {
		return l, err
	}
	return l, c.confirm(ctx, fmt.Sprintf("overwrites %s (%sB, changed at %s), which is not %s",
		path, size(l.agreed.Size()), l.agreed.ModTime().UTC().Format(time.DateTime+" UTC"), kind.name))
}

// produce makes a file, for its owner's eyes only, that appears whole or not at all.
// If that would overwrite a file of another kind, it asks before it calls write.
func (c *cli) produce(ctx context.Context, path string, kind fileKind, write func(*os.File) error) error {
	l, err := c.licenceFor(ctx, path, kind)
	if err != nil {
		return err
	}
	dir := filepath.Dir(path)
	f, err := os.CreateTemp(dir, "."+filepath.Base(path)+"-*")
	if err != nil {
		return fmt.Errorf("write %s: %w", path, errors.Unwrap(err))
	}
	if err = write(f); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = l.install(f.Name(), path)
	}
	if !errors.Is(err, errDisplaced) {
		os.RemoveAll(f.Name())
	}
	if err != nil {
		return err
	}
	// A drop folder may be written to, and not opened.
	if err := atomicfile.SyncDir(dir); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}

// errDisplaced marks the one failure after which the temporary name holds somebody else's file.
var errDisplaced = errors.New("it could not be put back")

// install gives a finished file its name. What had that name is left under the temporary one, to be removed.
func (l licence) install(temporary, path string) error {
	changed := fmt.Errorf("%s has changed meanwhile, and is not %s; it is left as it is", path, l.kind.name)
	if !l.covers(path) {
		return changed
	}
	err := renameUnlessTaken(temporary, path)
	if errors.Is(err, fs.ErrExist) {
		// Only what has been moved out of the way can no longer be swapped for something else.
		if err = exchange(temporary, path); err == nil && !l.covers(temporary) {
			if err := exchange(temporary, path); err != nil {
				return fmt.Errorf("what was at %s is now %s, and %w: %w", path, temporary, errDisplaced, err)
			}
			return changed
		}
	}
	if errors.Is(err, errors.ErrUnsupported) { // as on NFS, where the look above is all that can be done
		return os.Rename(temporary, path)
	}
	return err
}
