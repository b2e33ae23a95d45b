package volumes

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/keelson-os/keelson/storage/quota"
)

// unlimited are the disks of a node in namespaces: a folder on the host, where it can set no quota.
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
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if errors.Is(err, fs.ErrNotExist) && name != path { // a pod has removed it meanwhile
			return nil
		} else if err != nil {
			return err
		}
		usage.Bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
		usage.Inodes++
		return nil
	})
	return usage, err
}
