package recovery

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/etcd"
)

// leaveDisk makes a plan go on without the further disk that holds etcd's data, which cannot be mounted.
// That data stays where it is, and the keys that open it are saved.
func (r Restore) leaveDisk(ctx context.Context, p *Plan, mountErr error) error {
	target, err := os.Readlink(layout.EtcdData)
	if err != nil {
		return fmt.Errorf("%w; %w", mountErr, err)
	}
	link, err := os.Lstat(layout.EtcdData)
	if err != nil {
		return err
	}
	if origin := p.Order.Replaces; origin != nil {
		if err := r.Archiver.KeepKeys(ctx, *origin, link.ModTime(), mountErr); err != nil {
			return etcd.NotSaved(err)
		}
	}
	p.Unlink = true
	p.Settings.Disks = slices.DeleteFunc(slices.Clone(p.Settings.Disks), func(d config.Disk) bool {
		return d.Name == filepath.Base(filepath.Dir(target))
	})
	return nil
}

// unlink removes a link, and never a directory.
func unlink(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil || info.Mode().Type() != fs.ModeSymlink {
		return err
	}
	return os.Remove(path)
}
