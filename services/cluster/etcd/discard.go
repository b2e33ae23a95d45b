package etcd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/server/v3/storage/datadir"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
)

// Unkept begins the error of [NotSaved].
const Unkept = "etcd's data cannot be saved as a backup, so nothing was erased"

// NotSaved returns the error for data that was to be erased, and could not be saved first.
func NotSaved(cause error) error {
	return reason.EtcdDataNotSaved.Wrap(fmt.Errorf("%s: %w", Unkept, cause))
}

// Discard saves etcd's data as a backup, and then removes it. home is its directory, or a link to that on a
// further disk.
func Discard(ctx context.Context, home string, origin Origin, keep Keep) error {
	if _, err := os.Lstat(home); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	dir, err := filepath.EvalSymlinks(home)
	if err != nil {
		return NotSaved(fmt.Errorf("its disk is not there: %w", err))
	}
	why := "unseated"
	if _, err := os.Stat(filepath.Join(dir, layout.EtcdDamaged)); err == nil {
		why = "damaged"
	}
	if err := keep(ctx, dir, origin, why); err != nil {
		return err
	}
	if err := Erase(datadir.ToMemberDir(dir)); err != nil {
		return err
	}
	// A link goes before its directory, since one that leads nowhere means that the disk is missing.
	if err := os.RemoveAll(home); err != nil {
		return err
	}
	if err := atomicfile.SyncDir(filepath.Dir(home)); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

// erasing follows the name of what is being erased.
const erasing = ".erasing"

// Erase removes a file or a directory that has been saved. A power cut leaves all of it under its name, or none.
func Erase(path string) error {
	if err := os.RemoveAll(path + erasing); err != nil {
		return err
	}
	err := atomicfile.Rename(path, path+erasing)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(path + erasing)
}
