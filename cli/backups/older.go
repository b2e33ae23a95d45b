package backups

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/storage/backupset"
)

// keepOlder gives the file at path another name, if it may have the only copy of a volume that its successor lacks.
// A whole backup with volumes lacks only those that have been deleted or have opted out, and so replaces any file.
func keepOlder(ctx context.Context, u ui.UI, path string, successor backupset.Manifest) error {
	if len(successor.Volumes) > 0 && len(successor.Missing()) == 0 {
		return nil
	}
	older, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer older.Close()
	if !holdsMore(ctx, older, successor) {
		return nil
	}
	kept, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".older-")
	if err != nil {
		return err
	}
	kept.Close()
	if err := os.Rename(path, kept.Name()); err != nil {
		return errors.Join(err, os.Remove(kept.Name()))
	}
	u.Progress(fmt.Sprintf("The older %s has volumes that the new one lacks. It is kept as %s.", path, kept.Name()))
	return nil
}

// holdsMore is also true of a file with volumes whose list cannot be read.
func holdsMore(ctx context.Context, older *os.File, successor backupset.Manifest) bool {
	if !backupset.IsFile(older) {
		return false
	}
	set, err := backupset.Open(older)
	if err != nil {
		return true
	}
	m, err := set.Manifest(ctx)
	return err != nil || slices.ContainsFunc(m.Volumes, func(v backupset.Volume) bool {
		return v.Captured() && !successor.Holds(v.Name)
	})
}
