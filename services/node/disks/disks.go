// Package disks takes, encrypts and mounts the further disks that the configuration names: disks beside the system
// disk, for volumes or for etcd.
//
// The configuration gets a disk that is blank, or with "wipe" one that holds a stranger's data. That works once for
// each name and match, which a "keelson-disks" document on the state partition records. A disk that bears
// Keelson's mark changes hands only by a command that names it.
package disks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/keyring"
	"github.com/keelson-os/keelson/storage/luks"
	"github.com/keelson-os/keelson/storage/volume"
)

// Set is the set of a machine's further disks. It is nil on a node in namespaces, which can have none.
type Set struct {
	// System is the disk that was booted.
	System  *disk.Disk
	Reaper  *process.Reaper
	Keys    *keyring.Keyring
	Checker *volume.Checker

	mu sync.Mutex
	// ready has the names of those that are mounted and fit for use.
	ready map[string]bool
}

// MountPoint returns where the disk of that name is mounted.
func MountPoint(name string) string { return filepath.Join(layout.FurtherDisks, name) }

func (s *Set) volume(name string) volume.Volume {
	return volume.Volume{
		Name:       "disk-" + name,
		Partition:  disk.Further,
		MountPoint: MountPoint(name),
		Quotas:     true,
		Reaper:     s.Reaper,
		Keys:       s.Keys,
		Checker:    s.Checker,
	}
}

func (s *Set) header(f Finding) luks.Header {
	return luks.Header{Device: f.disk().Partition(disk.Further), Run: s.Reaper.Run}
}

// mount returns the disk's mount point. A disk that is given without a match must have been taken before.
func (s *Set) mount(ctx context.Context, machineID string, wanted config.Disk) (string, error) {
	if s == nil {
		return "", errors.New("a node in namespaces can have no further disks")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.ensure(ctx, machineID, wanted); err != nil {
		return "", fmt.Errorf("the disk %s: %w", wanted.Name, err)
	}
	if wanted.Match != (config.DiskMatch{}) {
		// A failure is only logged: a full state partition must not keep the disk from being used.
		if err := recordMatch(layout.TakenDisks, wanted); err != nil {
			graph.Log(ctx).Warn(err.Error())
		}
	}
	return MountPoint(wanted.Name), nil
}

// ensure mounts the wanted disk, and first takes one if the node has none of that name.
func (s *Set) ensure(ctx context.Context, machineID string, wanted config.Disk) error {
	if s.ready[wanted.Name] {
		return nil
	}
	f, err := choose(s.scan(machineID), wanted, matchWasUsed(layout.TakenDisks, wanted))
	if err != nil {
		return err
	}
	unlock, err := f.disk().Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if !f.Own {
		graph.Log(ctx).Info("taking "+f.String(), "name", wanted.Name)
		f.Mark.Claim = claimFor(machineID, wanted.Name)
		if err := take(f.disk(), f.Mark.Claim, f.Content == disk.Foreign); err != nil {
			return err
		}
	}
	return s.open(ctx, f)
}

// take opens the disk exclusively, so the kernel refuses one that is in use.
func take(d *disk.Disk, c disk.Claim, wipe bool) error {
	return d.Open(os.O_RDWR|os.O_EXCL, func(device *os.File, sector int64) error {
		return disk.Take(device, sector, c, wipe)
	})
}

// open mounts one of the node's own disks. For an adopted one, it finishes the adoption.
func (s *Set) open(ctx context.Context, f Finding) error {
	d, v := f.disk(), s.volume(f.Mark.Name)
	if err := os.MkdirAll(v.MountPoint, 0o755); err != nil {
		return err
	}
	if !v.IsOpen() { // the kernel does not read the table of a disk that is in use
		if err := d.Reread(); err != nil {
			return err
		}
	}
	if err := v.Mount(ctx, d); err != nil {
		return err
	}
	if f.Mark.Adopted {
		if err := setAsideEtcd(v.MountPoint); err != nil {
			return err
		}
		if err := reclaim(d, f.Mark.Claim, false); err != nil {
			return err
		}
	}
	if s.ready == nil {
		s.ready = map[string]bool{}
	}
	s.ready[f.Mark.Name] = true
	return nil
}

func reclaim(d *disk.Disk, c disk.Claim, adopted bool) error {
	return d.Open(os.O_RDWR, func(device *os.File, sector int64) error {
		return disk.Reclaim(device, sector, c, adopted)
	})
}

// shareWithUnmounted gives the recovery token to those of the node's disks that are not mounted, since they may hold
// data all the same.
func (s *Set) shareWithUnmounted(ctx context.Context, machineID string) (failures []string) {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.scan(machineID) {
		if !f.Own || f.Mark.Unformatted || s.ready[f.Mark.Name] {
			continue
		}
		if err := s.Keys.Share(ctx, s.header(f)); err != nil {
			failures = append(failures, fmt.Sprintf("the disk %s has no recovery token: %v", f.Mark.Name, err))
		}
	}
	return failures
}

// Service returns the service "disks", which mounts the disks for volumes. One that fails does not keep the others from
// being mounted. While the service runs, its detail is a warning for the node's status.
func (s *Set) Service(
	self *graph.Value[*identity.Identity], recoverable graph.Key, wanted *graph.Value[[]config.Disk],
) graph.Service {
	return graph.Service{
		Name:        nodeconfig.DisksService,
		Description: "Takes, encrypts and mounts further disks for volumes",
		Reason:      reason.VolumeDiskUnavailable,
		Needs:       graph.Keys(self, recoverable, wanted),
		Run: func(ctx context.Context) error {
			return s.mountAll(ctx, self.Get(ctx).MachineID, wanted.Get(ctx))
		},
	}
}

func (s *Set) mountAll(ctx context.Context, machineID string, wanted []config.Disk) error {
	var failures []error
	var warnings []string
	for _, d := range wanted {
		dir, err := s.mount(ctx, machineID, d)
		switch {
		case errors.Is(err, errWaiting):
			warnings = append(warnings, err.Error())
		case err != nil:
			failures = append(failures, err)
		default:
			failures = append(failures, os.MkdirAll(filepath.Join(dir, filepath.Base(layout.Volumes)), 0o700))
		}
	}
	warnings = append(warnings, s.shareWithUnmounted(ctx, machineID)...)
	if err := errors.Join(failures...); err != nil {
		return err
	}
	graph.Describe(ctx, strings.Join(warnings, "; "))
	graph.Ready(ctx)
	return nil
}
