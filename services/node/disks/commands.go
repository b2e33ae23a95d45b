package disks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/keyring"
)

// Examine returns the disk that a user names. If that is another node's, it also returns the passphrase in its header,
// which is encrypted to a recovery key.
func (s *Set) Examine(ctx context.Context, machineID, name string) (f Finding, wrapped []byte, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Contains(append(s.System.Drives(), s.System.Path), "/dev/"+strings.TrimPrefix(name, "/dev/")) {
		return f, nil, fmt.Errorf(`%s is the system disk; only "keelson reset" clears it`, name)
	}
	f, err = lookUp(s.scan(machineID), name)
	if err != nil {
		return f, nil, err
	}
	if f.Mark.Name != "" && !f.Own {
		wrapped, _ = keyring.WrappedIn(ctx, s.header(f)) // a disk whose header is lost can still be wiped
	}
	return f, wrapped, nil
}

// findByID returns the disk that a user was shown, unless it has changed since.
func findByID(all []Finding, id string) (Finding, error) {
	found := filter(all, func(f Finding) bool { return f.ID() == id })
	if len(found) != 1 {
		return Finding{}, errors.New("the disk is no longer as it was shown, so nothing was changed")
	}
	return found[0], nil
}

// Adopt makes another node's disk this one's, under the name that it has, and mounts it. Call it from a service.
//
// One write of the partition table commits that. Until then the disk waits to be adopted, and opens with the
// recovery key, wherever the power is cut. Afterwards the next mount finishes the work.
func (s *Set) Adopt(ctx context.Context, machineID, id string, passphrase []byte) (name string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := s.scan(machineID)
	f, err := findByID(all, id)
	if err != nil {
		return "", err
	}
	unlock, err := f.disk().Lock(ctx)
	if err != nil {
		return "", err
	}
	defer unlock()
	name = f.Mark.Name
	if !f.Own {
		if err := checkAdoptable(f, all, s.ready[name]); err != nil {
			return "", err
		}
		if err := s.Keys.Adopt(ctx, s.header(f), passphrase); err != nil {
			return "", err
		}
		f.Mark.Claim = claimFor(machineID, name)
		f.Mark.Adopted = true
		if err := reclaim(f.disk(), f.Mark.Claim, true); err != nil {
			return "", err
		}
	}
	if s.ready[name] {
		return name, nil
	}
	if err := s.open(ctx, f); err != nil {
		return name, fmt.Errorf("the disk %s is this node's now, but is not mounted: %w", name, err)
	}
	return name, nil
}

// checkAdoptable takes no name on trust: anybody can write a partition table, and the name becomes a path.
func checkAdoptable(f Finding, all []Finding, nameInUse bool) error {
	switch {
	case config.CheckName(f.Mark.Name) != nil:
		return fmt.Errorf("%s is not a further disk that a node could adopt", f.Drive)
	case f.Mark.Unformatted:
		return fmt.Errorf(`%s has never held a file; "keelson disks wipe %s" clears it`, f.Drive, f.Drive.Name)
	case nameInUse || len(ownDisks(all, f.Mark.Name)) > 0:
		return fmt.Errorf("this node has a disk %s already; take that out, or adopt this one on another node",
			f.Mark.Name)
	}
	return nil
}

// Wipe makes the disk that a user was shown blank, and returns the name that it had, if any. Call it from a service.
func (s *Set) Wipe(ctx context.Context, machineID, id string) (name string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f, err := findByID(s.scan(machineID), id)
	if err != nil {
		return "", err
	}
	if f.Content == disk.Unreadable {
		return "", fmt.Errorf("%s was not touched", f)
	}
	unlock, err := f.disk().Lock(ctx)
	if err != nil {
		return "", err
	}
	defer unlock()
	if f.Own {
		if err := s.release(ctx, f.Mark.Name); err != nil {
			return "", err
		}
	}
	err = f.disk().Wipe()
	if errors.Is(err, unix.EBUSY) {
		return "", fmt.Errorf("%s is in use: %w", f.Drive, err)
	}
	return f.Mark.Name, err
}

// release closes one of the node's own disks, unless it is mounted or holds etcd's data.
func (s *Set) release(ctx context.Context, name string) error {
	etcd, err := resolve(layout.EtcdData)
	if err != nil {
		return err
	}
	if etcd == etcdDirOn(MountPoint(name)) {
		return fmt.Errorf("the disk %s holds the data of this node's etcd member, and was not touched; "+
			"drop it from the configuration, which moves that data, and reboot the node", name)
	}
	if mounted, _ := mountinfo.Mounted(MountPoint(name)); mounted { // an error is for a directory that is not there
		return fmt.Errorf("the disk %s is mounted, and was not touched; "+
			"drop it from the configuration, and reboot the node", name)
	}
	return s.volume(name).Close(ctx)
}
