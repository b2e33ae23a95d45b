package disks

import (
	"context"
	"fmt"

	"github.com/keelson-os/keelson/storage/disk"
)

// Overwrite calls use with the disk that a user was shown, while nothing else can take it. It refuses a further disk.
func (s *Set) Overwrite(ctx context.Context, machineID, id string, use func(*disk.Disk) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	f, err := findByID(s.scan(machineID), id)
	switch {
	case err != nil:
		return err
	case f.Content == disk.Unreadable:
		return fmt.Errorf("%s was not touched", f)
	case f.Content == disk.Taken:
		return fmt.Errorf(`%s was not touched; "keelson disks wipe %s" clears it`, f, f.Drive.Name)
	}
	unlock, err := f.disk().Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return use(f.disk())
}
