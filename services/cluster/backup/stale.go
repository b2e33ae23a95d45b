package backup

import (
	"fmt"
	"slices"

	"github.com/keelson-os/keelson/storage/backupfile"
)

// StaleWarning returns a warning about the scheduled backups in a directory that retention never deletes, because they
// are from before a restore or a recovery. It is "" if there are none. It does not ask etcd, which a full disk may have
// stopped.
func StaleWarning(dir string, recoveryEpoch int64) string {
	all, _ := backupfile.List(dir) // The service reports a directory that cannot be read.
	stale := outsideEpoch(all, recoveryEpoch, headersIn(dir))
	if len(stale) == 0 {
		return ""
	}
	var size int64
	for _, e := range stale {
		size += e.Size
	}
	const mebibyte = 1 << 20
	return fmt.Sprintf(`scheduled backups from before a restore or a recovery take %d MiB, and stay until you delete `+
		`them; "keelson backups delete %s" deletes the oldest of %d`,
		(size+mebibyte-1)/mebibyte, stale[0].Name, len(stale))
}

// outsideEpoch returns the backups that are not of the present lineage, which it takes from the epoch's newest backup.
func outsideEpoch(all []backupfile.Entry, recoveryEpoch int64, header headerReader) []backupfile.Entry {
	for _, e := range slices.Backward(all) {
		h, err := header(e.Name)
		if err != nil || recoveryEpochOf(h) != recoveryEpoch {
			continue
		}
		present := lineage{id: e.ID, name: e.Epoch, recoveryEpoch: recoveryEpoch}
		return slices.DeleteFunc(slices.Clone(all), func(b backupfile.Entry) bool { return present.owns(b, header) })
	}
	return all
}
