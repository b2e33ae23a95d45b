package disks

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// EtcdService returns the service "etcd-disk". It provides the directory of etcd's data, once that is on the wanted
// disk, or on the state partition if none is wanted. While the wanted disk waits to be adopted, the data stays where
// it is.
func (s *Set) EtcdService(
	self *graph.Value[*identity.Identity],
	after []graph.Key,
	wanted *graph.Value[config.Disk],
	out *graph.Value[string],
) graph.Service {
	run := func(ctx context.Context) error {
		dir, err := s.placeEtcd(ctx, self.Get(ctx).MachineID, wanted.Get(ctx))
		if err != nil {
			return err
		}
		out.Provide(ctx, dir)
		return nil
	}
	return graph.Service{
		Name:        nodeconfig.EtcdDiskService,
		Description: "Puts etcd's data on the disk that the configuration names",
		Reason:      reason.EtcdDiskUnavailable,
		Needs:       append(graph.Keys(self, wanted), after...),
		Provides:    graph.Keys(out),
		Run:         run,
	}
}

// MountEtcd mounts the further disk that holds etcd's data now, if one does.
func (s *Set) MountEtcd(ctx context.Context, machineID string) error {
	dir, err := resolve(layout.EtcdData)
	if err != nil {
		return err
	}
	if dir == layout.EtcdData {
		return nil
	}
	_, err = s.mount(ctx, machineID, config.Disk{Name: filepath.Base(filepath.Dir(dir))})
	return err
}

// placeEtcd moves etcd's data if need be, and returns its directory.
func (s *Set) placeEtcd(ctx context.Context, machineID string, wanted config.Disk) (string, error) {
	if err := s.MountEtcd(ctx, machineID); err != nil {
		return "", err
	}
	if wanted.Name == "" {
		return layout.EtcdData, move(layout.EtcdData, layout.EtcdData)
	}
	mountPoint, err := s.mount(ctx, machineID, wanted)
	if errors.Is(err, errWaiting) {
		graph.Describe(ctx, err.Error())
		return resolve(layout.EtcdData)
	}
	if err != nil {
		return "", err
	}
	dir := etcdDirOn(mountPoint)
	return dir, move(layout.EtcdData, dir)
}

func etcdDirOn(mountPoint string) string {
	return filepath.Join(mountPoint, filepath.Base(layout.EtcdData))
}

// foundInfix joins the name of a directory that was set aside and the time at which that was done.
const foundInfix = ".found-"

// setAside renames a directory of etcd data that is not this member's, so that nothing uses or deletes it.
func setAside(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if len(entries) == 0 {
		return os.Remove(dir)
	}
	// Rename refuses a name that is taken. The service then tries again, at a later time.
	aside := dir + foundInfix + time.Now().UTC().Format("20060102T150405Z")
	if err := atomicfile.Rename(dir, aside); err != nil {
		return fmt.Errorf("set aside the etcd data that was found: %w", err)
	}
	return nil
}

// setAsideEtcd sets aside all etcd data on a disk that was another node's.
func setAsideEtcd(mountPoint string) error {
	if err := setAside(etcdDirOn(mountPoint)); err != nil {
		return err
	}
	return setAside(etcdDirOn(mountPoint) + layout.EtcdAside)
}

// ExistingEtcd returns the paths of the etcd data that has been set aside on a mounted disk.
func ExistingEtcd(mountPoint string) []string {
	all, _ := filepath.Glob(etcdDirOn(mountPoint) + "*" + foundInfix + "*") // the pattern is valid
	return all
}
