package disks

import (
	"context"
	"errors"

	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/keyring"
	"github.com/keelson-os/keelson/storage/luks"
)

// ReplacePassphrase gives a new passphrase to all of the node's volumes that are present, and encrypts it to that
// recovery key alone.
func (s *Set) ReplacePassphrase(ctx context.Context, machineID string, recovery []byte, say func(string)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	unformatted, err := s.System.Unformatted(disk.Data)
	if err != nil {
		return err
	}
	if unformatted {
		return errors.New("the data partition is still being formatted")
	}
	volumes := keyring.Volumes{Data: luks.Header{Device: s.System.Partition(disk.Data), Run: s.Reaper.Run}}
	for _, f := range s.scan(machineID) {
		if f.Own && !f.Mark.Unformatted {
			volumes.Further = append(volumes.Further, s.header(f))
		}
	}
	return s.Keys.Replace(ctx, recovery, volumes, say)
}
