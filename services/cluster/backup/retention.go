package backup

import (
	"path/filepath"
	"slices"
	"time"

	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// A headerReader reads the header of the backup with a name.
type headerReader func(name string) (backupfile.Header, error)

func headersIn(dir string) headerReader {
	return func(name string) (backupfile.Header, error) { return backupfile.ReadHeader(filepath.Join(dir, name)) }
}

func recoveryEpochOf(h backupfile.Header) int64 {
	return membership.List{Revision: h.Revision}.RecoveryEpoch()
}

// owns reports whether a scheduled backup was taken in the lineage. It reads the header only if the backup's name does
// not tell, as those of the first release do not.
func (l lineage) owns(b backupfile.Entry, header headerReader) bool {
	switch {
	case b.ID != l.id:
		return false
	case b.Epoch != "":
		return b.Epoch == l.name
	}
	h, err := header(b.Name)
	return err == nil && h.Kept == "" && recoveryEpochOf(h) == l.recoveryEpoch
}

// expired returns the lineage's backups that are beyond a count or a total size, once newest has been stored.
func (l lineage) expired(
	all []backupfile.Entry, newest backupfile.Entry, header headerReader, count int, room int64,
) []backupfile.Entry {
	var own []backupfile.Entry
	for _, b := range all {
		if b.Name != newest.Name && l.owns(b, header) {
			own = append(own, b)
		}
	}
	return surplus(append(own, newest), count, room)
}

// surplus takes backups from the oldest to the newest, and returns the oldest ones that are beyond a count or a total
// size. It never returns the newest.
func surplus(all []backupfile.Entry, count int, room int64) []backupfile.Entry {
	for i, e := range slices.Backward(all) {
		room -= e.Size
		counted := len(all) - i
		if counted > 1 && (counted > count || room < 0) {
			return all[:i+1]
		}
	}
	return nil
}

// newest returns the lineage's newest backup, and whether that is recent enough. One from before a rotation is not,
// since the workers would not trust the cluster that it brings back.
func (l lineage) newest(
	all []backupfile.Entry, header headerReader, every time.Duration, r membership.Rotation,
) (backupfile.Entry, bool) {
	for _, e := range slices.Backward(all) {
		if e.Time.After(time.Now()) || !l.owns(e, header) { // One from the future was taken by a wrong clock.
			continue
		}
		h, err := header(e.Name)
		rotatedSince := h.Step != r.Step && r.Stage == ""
		return e, err == nil && h.Examined && time.Since(e.Time) < every && !rotatedSince
	}
	return backupfile.Entry{}, false
}
