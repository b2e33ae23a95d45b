package state

import (
	"errors"
	"io/fs"
	"os"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/atomicfile"
)

const firstAddonsFile = "first-addons.json"

var firstAddonsFormat = atomicfile.Format[[]config.Addon]{Name: "keelson-first-addons", Version: 1}

// FirstAddons returns the add-ons of a new cluster's configuration, until the cluster has them.
func (h Home) FirstAddons() ([]config.Addon, error) {
	addons, err := load(firstAddonsFormat, h.Path(firstAddonsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return addons, err
}

// SaveFirstAddons replaces what [Home.FirstAddons] returns.
func (h Home) SaveFirstAddons(addons []config.Addon) error {
	if len(addons) == 0 {
		return os.RemoveAll(h.Path(firstAddonsFile))
	}
	return firstAddonsFormat.Save(h.Path(firstAddonsFile), addons)
}
