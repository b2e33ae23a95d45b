package state

import (
	"errors"
	"io/fs"
	"os"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/atomicfile"
)

const firstConfigFile = "first-config.json"

var firstConfigFormat = atomicfile.Format[*config.File]{Name: "keelson-first-config", Version: 1}

// FirstConfig returns a new cluster's configuration, without its add-ons, until the cluster has it. It is nil if the
// seed held all of it.
func (h Home) FirstConfig() (*config.File, error) {
	file, err := load(firstConfigFormat, h.Path(firstConfigFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return file, err
}

// SaveFirstConfig replaces what [Home.FirstConfig] returns.
func (h Home) SaveFirstConfig(file *config.File) error {
	if file == nil {
		return os.RemoveAll(h.Path(firstConfigFile))
	}
	return firstConfigFormat.Save(h.Path(firstConfigFile), file)
}

// DropFirst removes the first configuration and add-ons, once the cluster has them or is not a new one any more.
func (h Home) DropFirst() error {
	if err := h.SaveFirstConfig(nil); err != nil {
		return err
	}
	return h.SaveFirstAddons(nil)
}
