package backup

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// StaleWarning tells of the scheduled backups in a folder that retention never deletes, since they are not of the
// present era's epoch. It is "" if there are none. It asks no etcd, which a full disk may have stopped.
func StaleWarning(dir string, era int64) string {
	all, _ := backupfile.List(dir) // the service reports a folder that cannot be read
	header := func(name string) (backupfile.Header, error) { return backupfile.ReadHeader(filepath.Join(dir, name)) }
	stale := outsideEra(all, era, header)
	if len(stale) == 0 {
		return ""
	}
	var size int64
	for _, e := range stale {
		size += e.Size
	}
	return fmt.Sprintf(`scheduled backups from before a restore or a recovery take %d MiB, and stay until you delete `+
		`them; "keelson backups delete %s" deletes the oldest of %d`, (size+1<<20-1)>>20, stale[0].Name, len(stale))
}

// outsideEra takes the epoch from the era's newest backup.
func outsideEra(all []backupfile.Entry, era int64, header func(string) (backupfile.Header, error)) []backupfile.Entry {
	for _, e := range slices.Backward(all) {
		if h, err := header(e.Name); err == nil && (membership.List{Revision: h.Revision}).RecoveryEpoch() == era {
			now := epoch{id: e.ID, name: e.Epoch, era: era}
			return slices.DeleteFunc(slices.Clone(all), func(b backupfile.Entry) bool { return now.owns(b, header) })
		}
	}
	return all
}
