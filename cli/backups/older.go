package backups

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/storage/backupset"
)

// keepOlder gives the file at path another name, if it may have the only copy of a volume that its successor lacks.
// A whole successor can lack one too, since its claim may have been deleted or have opted out.
func keepOlder(ctx context.Context, u ui.UI, path string, successor backupset.Manifest) error {
	older, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer older.Close()
	if !backupset.IsFile(older) {
		return nil
	}
	info, err := older.Stat()
	if err != nil {
		return err
	}
	taken, why := info.ModTime(), unlisted
	if set, err := backupset.Open(older); err == nil {
		taken, why = set.Header.Time, whyKept(ctx, set, successor)
	}
	if why == "" {
		return nil
	}
	kept, err := reserveName(path, taken)
	if err != nil {
		return err
	}
	if err := os.Rename(path, kept); err != nil {
		return errors.Join(err, os.Remove(kept))
	}
	u.Progress(fmt.Sprintf("The older %s %s. It is kept as %s.", path, why, kept))
	return nil
}

// unlisted is why a file is kept whose list of volumes cannot be read.
const unlisted = "cannot be read, and may have volumes that the new one lacks"

// whyKept returns a part of a sentence, or "" if the successor has all of the older backup's volumes.
func whyKept(ctx context.Context, older *backupset.Set, successor backupset.Manifest) string {
	m, err := older.Manifest(ctx)
	if err != nil {
		return unlisted
	}
	var only []string
	for _, v := range m.Volumes {
		if v.Captured() && !successor.Holds(v.Name) {
			only = append(only, v.Name)
		}
	}
	if len(only) == 0 {
		return ""
	}
	return fmt.Sprintf("may be the only backup of %s that the new one lacks, such as %s",
		count(len(only), "volume"), only[0])
}

// reserveName makes an empty file beside path, whose name has a backup's time and was not taken.
func reserveName(path string, taken time.Time) (string, error) {
	first := path + ".older-" + taken.UTC().Format("20060102T150405Z")
	for name, n := first, 2; ; n++ {
		f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err == nil {
			return name, f.Close()
		}
		if !errors.Is(err, fs.ErrExist) {
			return "", err
		}
		name = fmt.Sprintf("%s-%d", first, n)
	}
}
