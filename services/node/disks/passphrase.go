package disks

import (
	"context"
	"errors"

	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/keyring"
	"github.com/keelson-os/keelson/storage/luks"
)

// ReplacePassphrase gives all of the node's volumes that are there a new one, which only that recovery key yields.
func (s *Shelf) ReplacePassphrase(ctx context.Context, machineID string, recovery []byte, say func(string)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var volumes keyring.Volumes
	if unformatted, err := s.System.Unformatted(disk.Data); err != nil {
		return err
	} else if unformatted {
		return errUnformatted
	}
	volumes.Data = luks.Header{Device: s.System.Partition(disk.Data), Run: s.Reaper.Run}
	for _, f := range s.survey(machineID) {
		if f.Own && !f.Mark.Unformatted {
			volumes.Further = append(volumes.Further, s.header(f))
		}
	}
	return s.Keys.Replace(ctx, recovery, volumes, say)
}

var errUnformatted = errors.New("the data partition is still being formatted")
