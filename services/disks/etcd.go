package disks

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/settings"
)

// EtcdService is the service "etcd-disk". It provides the folder of etcd's data, once that is on the wanted disk, or with none on the state partition.
func (s *Shelf) EtcdService(self *graph.Value[*identity.Identity], seat graph.Key, wanted *graph.Value[config.Disk], out *graph.Value[string]) graph.Service {
	return graph.Service{Name: settings.EtcdDiskService, Needs: graph.Keys(self, seat, wanted), Provides: graph.Keys(out), Run: func(ctx context.Context) error {
		id, folder := self.Get(ctx).MachineID, layout.EtcdData
		if now, err := os.Readlink(layout.EtcdData); err == nil {
			if _, err := s.mount(ctx, id, config.Disk{Name: filepath.Base(filepath.Dir(now))}); err != nil {
				return err
			}
		}
		if d := wanted.Get(ctx); d.Name != "" {
			dir, err := s.mount(ctx, id, d)
			if err != nil {
				return err
			}
			folder = filepath.Join(dir, filepath.Base(layout.EtcdData))
		}
		if err := move(layout.EtcdData, folder); err != nil {
			return err
		}
		out.Provide(ctx, folder)
		return nil
	}}
}

// move puts a folder's content at to. The folder is home, or where the link at home leads.
// One exchange of names commits the move, so a power cut leaves the old place in force or the new.
func move(home, to string) error {
	from, err := os.Readlink(home)
	if err != nil {
		from = home
	}
	next := home + ".next"
	if err := os.RemoveAll(next); err != nil || from == to {
		return err
	}
	copied := next
	if to != home {
		copied = to
		if err := errors.Join(os.RemoveAll(to), os.Symlink(to, next), os.MkdirAll(from, 0o700)); err != nil {
			return err
		}
	}
	if err := errors.Join(copyFolder(copied, from), durable.SyncDir(filepath.Dir(copied))); err != nil {
		return errors.Join(err, os.RemoveAll(copied))
	}
	if err = durable.Exchange(next, home); err == nil && from != home {
		err = os.RemoveAll(from)
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(next)
}

func copyFolder(to, from string) error {
	entries, err := os.ReadDir(from)
	if err := errors.Join(err, os.Mkdir(to, 0o700)); err != nil {
		return err
	}
	for _, entry := range entries {
		copyEntry := copyFile
		if entry.Type() == fs.ModeDir {
			copyEntry = copyFolder
		}
		if err := copyEntry(filepath.Join(to, entry.Name()), filepath.Join(from, entry.Name())); err != nil {
			return err
		}
	}
	return durable.SyncDir(to)
}

func copyFile(to, from string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Sync(), target.Close())
}
