package disks

import (
	"errors"
	"io/fs"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/atomicfile"
)

// taken has the match under which the node last had each of its disks, by name.
type taken map[string]config.DiskMatch

var takenFormat = atomicfile.Format[taken]{Name: "keelson-disks", Version: 1}

// matchWasUsed reports whether the node has had a disk of that name by that match. A record that cannot be read counts
// as yes, which keeps "wipe" from destroying anything.
func matchWasUsed(path string, d config.Disk) bool {
	all, err := takenFormat.Load(path)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	return all[d.Name] == d.Match
}

// recordMatch records that the node has had a disk of that name by that match. A record that is damaged is begun
// afresh, since each mount renews its entry.
func recordMatch(path string, d config.Disk) error {
	all, err := takenFormat.Load(path)
	if errors.Is(err, atomicfile.ErrNewer) {
		return err
	}
	if all[d.Name] == d.Match {
		return nil
	}
	if all == nil {
		all = taken{}
	}
	all[d.Name] = d.Match
	return takenFormat.Save(path, all)
}
