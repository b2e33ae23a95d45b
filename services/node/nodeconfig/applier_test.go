package nodeconfig

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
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
func TestTheIdentityTellsABootstrapsSettingsFromThoseInForce(t *testing.T) {
	root := t.TempDir()
	path := filepath.Join(root, layout.Settings)
	if err := format.Save(path, stored{BootstrapConfig: &config.File{}}); err != nil {
		t.Fatal(err)
	}
	if err := identity.CheckBlank(root); err != nil {
		t.Errorf("at the bootstrap: %v", err)
	}
	applier, err := Open(path, func(Assignment, Assignment) {})
	if err != nil {
		t.Fatal(err)
	}
	if err := applier.Keep(Assignment{Revision: 1}); err != nil {
		t.Fatal(err)
	}
	if identity.CheckBlank(root) == nil {
		t.Error("settings in force were taken for those of a bootstrap")
	}
}

func TestDamagedSettingsHaveTheirCode(t *testing.T) {
	path := filepath.Join(t.TempDir(), "settings.json")
	if err := os.WriteFile(path, []byte("{"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(path, nil); reason.Of(err) != reason.SettingsDamaged {
		t.Errorf("the error is %v, with the code %q", err, reason.Of(err))
	}
}

func TestOnlyAKeptRevisionOutlastsAnUndoOrAReboot(t *testing.T) {
	path := filepath.Join(t.TempDir(), "settings.json")
	rapid.Check(t, func(t *rapid.T) {
		must := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		var want Report
		var latest, inForce, good int64
		publish := func(current, lastGood Assignment) { inForce, good = current.Revision, lastGood.Revision }
		must(format.Save(path, stored{}))
		applier, err := Open(path, publish)
		must(err)
		steps := rapid.SliceOfN(rapid.SampledFrom([]string{"try", "keep", "undo", "reboot"}), 0, 8).Draw(t, "steps")
		for _, step := range steps {
			switch {
			case step == "try":
				latest++
				must(applier.Try(Assignment{Revision: latest}))
				want.Trying = latest
			case step == "keep" && want.Trying != 0:
				must(applier.Keep(Assignment{Revision: latest}))
				want = Report{Revision: latest}
			case step == "undo" && want.Trying != 0:
				must(applier.Undo("it failed"))
				want = Report{Revision: want.Revision, Undone: latest}
			case step == "reboot":
				applier, err = Open(path, publish)
				must(err)
				want = Report{Revision: want.Revision, Undone: cmp.Or(want.Trying, want.Undone)}
			}
			got := applier.Report()
			hasCause := got.Cause != ""
			got.Cause = ""
			if got != want || hasCause != (want.Undone != 0) {
				t.Fatalf("after %s the report is %+v, want %+v", step, applier.Report(), want)
			}
			if inForce != cmp.Or(want.Trying, want.Revision) || good != want.Revision {
				t.Fatalf("after %s, %d is in force and %d is good, with the report %+v", step, inForce, good, want)
			}
		}
	})
}
