package volumes

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/keelson-os/keelson/storage/quota"
)

// unlimited are the disks of a node in namespaces: a directory on the nodeReport, where it can set no quota.
type unlimited struct{ mounted }

func (u unlimited) create(path string, size int64) error {
	return quota.MakeDir(path, func(path string) error { return u.limit(path, size) })
}

func (unlimited) limit(path string, _ int64) error {
	_, err := os.Stat(path)
	return err
}

// measure adds up the files, since nothing keeps a count.
func (unlimited) measure(path string) (usage quota.Usage, err error) {
	err = filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return unlessRemoved(err, name, path)
		}
		info, err := entry.Info()
		if err != nil {
			return unlessRemoved(err, name, path)
		}
		usage.Bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
		usage.Inodes++
		return nil
	})
	return usage, err
}

// unlessRemoved drops the error of a file in a volume that a pod has removed during the walk.
func unlessRemoved(err error, name, volume string) error {
	if errors.Is(err, fs.ErrNotExist) && name != volume {
		return nil
	}
	return err
}
