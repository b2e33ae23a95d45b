package disks

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/storage/disk"
)

// PreviewErase describes the further disks that Erase would make blank, with the etcd data that was set aside on them,
// and those that it would leave although they may be the node's. The machine ID is "" if the node does not know it.
func (s *Set) PreviewErase(machineID string) (erased, left []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := s.scan(machineID)
	found := func(name string) []string { return ExistingEtcd(MountPoint(name)) }
	return describeErased(all, s.ready, found), describeLeft(all, machineID)
}

// Erase makes blank every disk that the node has taken. It describes those that it leaves although they may be the
// node's.
func (s *Set) Erase(machineID string) (left []string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := s.scan(machineID)
	var errs []error
	for _, f := range all {
		if f.Own {
			errs = append(errs, erase(f.disk()))
		}
	}
	return describeLeft(all, machineID), errors.Join(errs...)
}

// erase does not open the disk exclusively, since it may still be mounted.
func erase(d *disk.Disk) error {
	return d.Open(os.O_RDWR, func(device *os.File, _ int64) error { return disk.Clear(device) })
}

func describeErased(all []Finding, mounted map[string]bool, foundEtcd func(name string) []string) (texts []string) {
	for _, f := range all {
		if !f.Own {
			continue
		}
		text := fmt.Sprintf("the disk %s, %s", f.Mark.Name, f.Drive)
		if !mounted[f.Mark.Name] {
			text += ", which is not mounted, so its volumes and any etcd data cannot be listed"
		}
		texts = append(texts, text)
		for _, dir := range foundEtcd(f.Mark.Name) {
			texts = append(texts, fmt.Sprintf(`the etcd data %s on the disk %s, which "keelson disks backup" can save`,
				filepath.Base(dir), f.Mark.Name))
		}
	}
	return texts
}

func describeLeft(all []Finding, machineID string) (texts []string) {
	for _, f := range all {
		switch {
		case f.Own: // it is erased
		case f.Mark.Name != "" && machineID == "":
			texts = append(texts, fmt.Sprintf("the disk %s, %s, since the node cannot tell whether that is its own",
				f.Mark.Name, f.Drive))
		case f.Mark.Name != "", f.Content == disk.Unreadable, f.Content == disk.System: // such as a stale half
			texts = append(texts, f.String())
		}
	}
	return texts
}
