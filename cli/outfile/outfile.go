// Package outfile writes the files that commands produce, without destroying one that the user would miss.
package outfile

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/cli/infile"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/image/installerimage"
	"github.com/keelson-os/keelson/image/update"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/backupset"
)

// A Kind is a type of file that a command writes, and may therefore replace without asking.
type Kind struct {
	name string
	is   func(*os.File) bool
}

// InstallerImage is what "keelson media" writes.
func InstallerImage() Kind { return Kind{name: "a Keelson installer image", is: installerimage.Is} }

// DiskImage is a disk image that no node has run from.
func DiskImage() Kind {
	return Kind{name: "an unused Keelson disk image", is: installerimage.IsUnusedImage}
}

// PlatformDisk is what "keelson media --platform" writes.
func PlatformDisk() Kind {
	return Kind{name: "a Keelson disk image that nothing can depend on", is: installerimage.IsUnusedPlatformDisk}
}

// Update is what "keelson upgrade" takes.
func Update() Kind {
	return Kind{name: "a Keelson update", is: func(f *os.File) bool { return update.Is(infile.FromStart(f)) }}
}

// Backup is a backup, even a damaged one.
func Backup() Kind { return Kind{name: "a Keelson backup", is: isBackup} }

func isBackup(f *os.File) bool {
	_, err := backupfile.NewReader(infile.FromStart(f))
	return err == nil || errors.Is(err, backupfile.ErrDamaged) || backupset.IsFile(infile.FromStart(f))
}

// Write makes a file that only its owner can read, and that appears whole or not at all.
// If that would overwrite a file of another kind, it asks before it calls write.
func Write(ctx context.Context, u ui.UI, path string, kind Kind, write func(*os.File) error) error {
	allowed, err := askPermission(ctx, u, path, kind)
	if err != nil {
		return err
	}
	err = atomicfile.ReplaceIf(path, allowed.covers, write)
	if errors.Is(err, atomicfile.ErrOccupied) {
		return fmt.Errorf("%s has changed meanwhile, and is not %s; it is left as it is", path, kind.name)
	}
	return err
}

// A permission says what a new file may replace.
type permission struct {
	kind Kind
	// agreed is a file of another kind, as it was when the user agreed to lose it. It may be nil.
	agreed fs.FileInfo
}

// askPermission asks the user, unless path is free or holds a file of the kind.
func askPermission(ctx context.Context, u ui.UI, path string, kind Kind) (permission, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		const format = "%s is not a regular file; write a file, and copy that to a device with dd"
		return permission{}, fmt.Errorf(format, path)
	}
	if unasked := (permission{kind: kind}); unasked.covers(path) {
		return unasked, nil
	}
	old, err := os.Lstat(path)
	if err != nil {
		return permission{}, err
	}
	consequence := fmt.Sprintf("overwrites %s (%sB, changed at %s UTC), which is not %s",
		path, ui.Size(old.Size()), old.ModTime().UTC().Format(time.DateTime), kind.name)
	return permission{kind: kind, agreed: old}, u.Confirm(ctx, consequence)
}

// covers reports whether path is free, or holds nothing that the user would miss.
func (p permission) covers(path string) bool {
	entry, err := os.Lstat(path)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	if p.agreed != nil && os.SameFile(entry, p.agreed) {
		return entry.Size() == p.agreed.Size() && entry.ModTime().Equal(p.agreed.ModTime())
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
	return p.kind.is(f)
}

// Create opens a new file for a stream of binary data, or standard output for "-". It overwrites nothing.
func Create(path string) (*os.File, error) {
	if path != "-" {
		return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	}
	if ui.IsTerminal(os.Stdout) {
		return nil, errors.New("this is not for a terminal; name a file, or use a pipe")
	}
	return os.Stdout, nil
}

// Nameless returns a temporary file that has no name, and so cannot be left behind.
func Nameless() (*os.File, error) {
	f, err := os.CreateTemp("", "keelson-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}
