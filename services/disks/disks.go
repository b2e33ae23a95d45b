// Package disks takes, encrypts and mounts the further disks that the configuration names.
package disks

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/google/uuid"
	"github.com/moby/sys/mountinfo"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/process"
	"github.com/keelson-os/keelson/services/settings"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/drives"
	"github.com/keelson-os/keelson/storage/keyring"
	"github.com/keelson-os/keelson/storage/volume"
)

// A Shelf is a machine's further disks. It is nil on one that can have none.
type Shelf struct {
	// System is the disk that was booted.
	System *disk.Disk
	Reaper *process.Reaper
	Keys   *keyring.Keyring
	mu     sync.Mutex
}

func claim(machineID, name string) disk.Claim {
	return disk.Claim{GUID: uuid.NewSHA1(uuid.Nil, []byte(machineID+"/"+name)), Name: name}
}

// survey returns the disks that a node has taken, by name, and those that it could take.
func (s *Shelf) survey(machineID string) (own map[string][]*disk.Disk, free []drives.Drive) {
	own = map[string][]*disk.Disk{}
	for _, drive := range drives.List() {
		d := &disk.Disk{Path: drive.Path()}
		if c := d.Claimed(); c == claim(machineID, c.Name) {
			own[c.Name] = append(own[c.Name], d)
		} else if d.Path != s.System.Path {
			free = append(free, drive)
		}
	}
	return own, free
}

// mount returns the mount point. A disk with no match must have been taken before.
func (s *Shelf) mount(ctx context.Context, machineID string, wanted config.Disk) (string, error) {
	if s == nil {
		return "", errors.New("this machine can have no further disks")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	dir := filepath.Join(layout.FurtherDisks, wanted.Name)
	if mounted, _ := mountinfo.Mounted(dir); mounted {
		return dir, nil
	}
	own, free := s.survey(machineID)
	var d *disk.Disk
	var err error
	switch found := own[wanted.Name]; len(found) {
	case 0:
		d, err = take(ctx, free, wanted, claim(machineID, wanted.Name))
	case 1:
		d = found[0]
	default:
		err = fmt.Errorf("both %s and %s have been taken as that; remove one", found[0].Path, found[1].Path)
	}
	if err == nil {
		err = errors.Join(os.MkdirAll(dir, 0o755), d.Reread())
	}
	if err == nil {
		err = volume.Volume{Name: "disk-" + wanted.Name, Partition: disk.Further, MountPoint: dir, Quotas: true, Reaper: s.Reaper, Keys: s.Keys}.Mount(ctx, d)
	}
	if err != nil {
		return "", fmt.Errorf("the disk %s: %w", wanted.Name, err)
	}
	return dir, nil
}

func take(ctx context.Context, free []drives.Drive, wanted config.Disk, c disk.Claim) (*disk.Disk, error) {
	if wanted.Match == (config.DiskMatch{}) {
		return nil, errors.New("it holds etcd's data, and is not there")
	}
	drive, err := drives.Pick(free, wanted.Match)
	if err != nil {
		return nil, err
	}
	d := &disk.Disk{Path: drive.Path()}
	if err := d.Open(os.O_RDONLY, func(f *os.File, sector int64) error {
		content, err := disk.Examine(f, sector)
		if err == nil && content != disk.Blank && !wanted.Wipe {
			err = fmt.Errorf(`%s is not blank, and was not touched; "wipe: true" overwrites it`, drive)
		}
		return err
	}); err != nil {
		return nil, err
	}
	graph.Log(ctx).Info("taking "+drive.String(), "name", wanted.Name)
	return d, d.Take(c)
}

// Erase makes blank every disk that the node has taken.
func (s *Shelf) Erase(machineID string) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	own, _ := s.survey(machineID)
	for _, d := range slices.Concat(slices.Collect(maps.Values(own))...) {
		err = errors.Join(err, d.Open(os.O_RDWR, func(f *os.File, _ int64) error { return disk.Clear(f) }))
	}
	return err
}

// Service is the service "disks", which mounts those for volumes. One that fails keeps no other from being mounted.
func (s *Shelf) Service(self *graph.Value[*identity.Identity], wanted *graph.Value[[]config.Disk]) graph.Service {
	return graph.Service{Name: settings.DisksService, Needs: graph.Keys(self, wanted), Run: func(ctx context.Context) (failures error) {
		for _, d := range wanted.Get(ctx) {
			dir, err := s.mount(ctx, self.Get(ctx).MachineID, d)
			if err == nil {
				err = os.MkdirAll(filepath.Join(dir, filepath.Base(layout.Volumes)), 0o700)
			}
			failures = errors.Join(failures, err)
		}
		if failures == nil {
			graph.Ready(ctx)
		}
		return failures
	}}
}
