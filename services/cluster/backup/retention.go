package backup

import (
	"slices"

	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// An epoch is a cluster's life from its founding, restore or recovery until the next.
type epoch struct {
	id, name string
	era      int64
}

// owns reports whether a scheduled backup was taken in the epoch. header reads it where the name does not tell.
func (e epoch) owns(b backupfile.Entry, header func(name string) (backupfile.Header, error)) bool {
	switch {
	case b.ID != e.id:
		return false
	case b.Epoch != "":
		return b.Epoch == e.name
	}
	h, err := header(b.Name)
	return err == nil && h.Kept == "" && membership.List{Revision: h.Revision}.RecoveryEpoch() == e.era
}

// expired returns the epoch's backups that are beyond a count or a size, now that newest has been stored.
func (e epoch) expired(
	all []backupfile.Entry,
	newest backupfile.Entry,
	header func(string) (backupfile.Header, error),
	count int,
	room int64,
) []backupfile.Entry {
	var own []backupfile.Entry
	for _, b := range all {
		if b.Name != newest.Name && e.owns(b, header) {
			own = append(own, b)
		}
	}
	return surplus(append(own, newest), count, room)
}

// surplus returns the first ones of a list, beyond a count or a size. It never has the last.
func surplus(all []backupfile.Entry, count int, room int64) []backupfile.Entry {
	for i, e := range slices.Backward(all) {
		if room -= e.Size; i < len(all)-1 && (len(all)-i > count || room < 0) {
			return all[:i+1]
		}
	}
	return nil
}
