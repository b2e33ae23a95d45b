package disks

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// EtcdService is the service "etcd-disk". It provides the folder of etcd's data, once that is on the wanted disk,
// or with none on the state partition. While the wanted disk waits to be adopted, the data stays where it is.
func (s *Shelf) EtcdService(
	self *graph.Value[*identity.Identity],
	after []graph.Key,
	wanted *graph.Value[config.Disk],
	out *graph.Value[string],
) graph.Service {
	run := func(ctx context.Context) error {
		folder, err := s.placeEtcd(ctx, self.Get(ctx).MachineID, wanted.Get(ctx))
		if err != nil {
			return err
		}
		out.Provide(ctx, folder)
		return nil
	}
	return graph.Service{
		Name:     nodeconfig.EtcdDiskService,
		Needs:    append(graph.Keys(self, wanted), after...),
		Provides: graph.Keys(out),
		Run:      run,
	}
}

// MountEtcd mounts the further disk that holds etcd's data now, if one does.
func (s *Shelf) MountEtcd(ctx context.Context, machineID string) error {
	now, err := resolve(layout.EtcdData)
	if err != nil || now == layout.EtcdData {
		return err
	}
	_, err = s.mount(ctx, machineID, config.Disk{Name: filepath.Base(filepath.Dir(now))})
	return err
}

func (s *Shelf) placeEtcd(ctx context.Context, machineID string, wanted config.Disk) (string, error) {
	if err := s.MountEtcd(ctx, machineID); err != nil {
		return "", err
	}
	folder := layout.EtcdData
	if wanted.Name != "" {
		dir, err := s.mount(ctx, machineID, wanted)
		if errors.Is(err, errWaiting) {
			graph.Describe(ctx, err.Error())
			return resolve(layout.EtcdData)
		} else if err != nil {
			return "", err
		}
		folder = etcdFolder(dir)
	}
	return folder, move(layout.EtcdData, folder)
}

func etcdFolder(mountPoint string) string {
	return filepath.Join(mountPoint, filepath.Base(layout.EtcdData))
}

// resolve returns where the link at home leads, or home if there is no link.
func resolve(home string) (string, error) {
	target, err := os.Readlink(home)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, fs.ErrNotExist) {
		return home, nil
	}
	return target, err
}

// move puts a folder's content at to. The folder is home, or where the link at home leads.
// One exchange of names commits the move, so a power cut leaves the old place in force or the new.
func move(home, to string) error {
	from, err := resolve(home)
	if err != nil {
		return err
	}
	// next is a link, a copy that never came into force, or what a whole copy has replaced.
	next := home + ".next"
	if err := os.RemoveAll(next); err != nil || from == to {
		return err
	}
	if to == home {
		err = copyWhole(next, from)
	} else {
		err = copyAndLink(next, to, from)
	}
	if err != nil {
		return err
	}
	if err := atomicfile.Exchange(next, home); err != nil {
		return err
	}
	if from != home {
		if err := os.RemoveAll(from); err != nil {
			return err
		}
	}
	return os.RemoveAll(next)
}

// copyAndLink gives the copy its name only once it is whole, so whatever else has that name is somebody's data.
func copyAndLink(link, to, from string) error {
	if err := os.Symlink(to, link); err != nil {
		return err
	}
	if err := os.MkdirAll(from, 0o700); err != nil {
		return err
	}
	if err := setAside(to); err != nil {
		return err
	}
	partial := to + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return err
	}
	if err := copyWhole(partial, from); err != nil {
		return err
	}
	if err := os.Rename(partial, to); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(to))
}

// foundInfix follows a folder's name, and is followed by the time at which it was set aside.
const foundInfix = ".found-"

// setAside renames a folder of etcd data that is not the member's, so that nothing uses or deletes it.
func setAside(folder string) error {
	entries, err := os.ReadDir(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if len(entries) == 0 {
		return os.Remove(folder)
	}
	// Rename refuses a name that is taken. The service then tries again, at a later time.
	aside := folder + foundInfix + time.Now().UTC().Format("20060102T150405Z")
	if err := os.Rename(folder, aside); err != nil {
		return fmt.Errorf("set aside the etcd data that was found: %w", err)
	}
	return atomicfile.SyncDir(filepath.Dir(folder))
}

// setAsideEtcd is for a disk that was another node's.
func setAsideEtcd(mountPoint string) error {
	if err := setAside(etcdFolder(mountPoint)); err != nil {
		return err
	}
	return setAside(etcdFolder(mountPoint) + layout.EtcdAside)
}

// ExistingEtcd returns the paths of the etcd data that has been set aside on a mounted disk.
func ExistingEtcd(mountPoint string) []string {
	all, _ := filepath.Glob(etcdFolder(mountPoint) + "*" + foundInfix + "*") // the pattern is well formed
	return all
}

// copyWhole leaves nothing at to if it fails.
func copyWhole(to, from string) error {
	if err := copyFolder(to, from); err != nil {
		cleanErr := os.RemoveAll(to)
		return errors.Join(err, cleanErr)
	}
	return atomicfile.SyncDir(filepath.Dir(to))
}

func copyFolder(to, from string) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	if err := os.Mkdir(to, 0o700); err != nil {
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
	return atomicfile.SyncDir(to)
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
	if _, err := io.Copy(target, source); err != nil {
		return errors.Join(err, target.Close())
	}
	return errors.Join(target.Sync(), target.Close())
}
