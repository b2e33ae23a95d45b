package platform

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/storage/bootinfo"
)

// RecordFile is the name of the record on the EFI system partition. It lies outside encryption, since the firewall and
// the network need it also while the state partition is locked. It holds no secret.
const RecordFile = "keelson-platform.json"

// A Partition is the EFI system partition.
type Partition interface {
	Read(use func(dir string) error) error
	Write(ctx context.Context, use func(dir string) error) error
}

// A record is what a node remembers of its platform.
type record struct {
	Instance Instance `json:"instance"`
	// Volume is the label of the volume that has described the machine, if one has.
	Volume string `json:"volume,omitempty"`
	// Upgraded says that the node got its identity from a release that took nothing from platforms. It keeps the
	// network that it has always had.
	Upgraded bool `json:"upgraded,omitempty"`
}

var recordFormat = atomicfile.Format[record]{Name: "keelson-platform", Version: 1}

func loadRecord(boot Partition) (r record, err error) {
	err = boot.Read(func(dir string) (err error) {
		r, err = recordFormat.Load(filepath.Join(dir, RecordFile))
		return err
	})
	return r, err
}

func saveRecord(ctx context.Context, boot Partition, r record) error {
	return boot.Write(ctx, func(dir string) error {
		return recordFormat.Save(filepath.Join(dir, RecordFile), r)
	})
}

// showsIdentity reports whether the partition shows that the machine has an identity. Every release then names the
// owner in the boot info, and erases the seed that an installer has left beside it.
func showsIdentity(boot Partition) bool {
	var shows bool
	_ = boot.Read(func(dir string) error { // the service "nameplate" reports the error
		info, _ := bootinfo.Format.Load(filepath.Join(dir, bootinfo.File))
		_, err := os.Stat(filepath.Join(dir, seed.FileName))
		shows = info.Owner.Admin != nil && errors.Is(err, fs.ErrNotExist)
		return nil
	})
	return shows
}
