package nodeconfig

import (
	"errors"
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/node/identity"
)

func TestMissingSettingsAreNotMadeUp(t *testing.T) {
	_, err := Open(filepath.Join(t.TempDir(), "settings.json"), func(Assignment, Assignment) {
		t.Error("settings were put in force")
	})
	if !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the error is %v", err)
	}
}

// Package identity reads this package's document by itself, since it cannot import it.
func TestTheIdentityTellsAFoundingsSettingsFromThoseInForce(t *testing.T) {
	root := t.TempDir()
	path := filepath.Join(root, layout.Settings)
	if err := format.Save(path, stored{BootstrapConfig: &config.File{}}); err != nil {
		t.Fatal(err)
	}
	if err := identity.CheckBlank(root); err != nil {
		t.Errorf("at the founding: %v", err)
	}
	holder, err := Open(path, func(Assignment, Assignment) {})
	if err != nil {
		t.Fatal(err)
	}
	if err := holder.Keep(Assignment{Revision: 1}); err != nil {
		t.Fatal(err)
	}
	if identity.CheckBlank(root) == nil {
		t.Error("settings in force were taken for those of a founding")
	}
}
