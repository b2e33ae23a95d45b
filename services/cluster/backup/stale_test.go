package backup

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/storage/backupfile"
)

func TestBackupsOfEarlierEpochsAreNamed(t *testing.T) {
	c := newController(t)
	must(c.Keep(t.Context(), "upgrade"))(t)
	must(c.schedule(t))(t)
	if warning := StaleWarning(c.keeper.Dir, 0); warning != "" {
		t.Errorf("with one epoch: %s", warning)
	}
	expect := func(era int64) {
		t.Helper()
		oldest := must(backupfile.List(c.keeper.Dir))(t)[0].Name
		warning := StaleWarning(c.keeper.Dir, era)
		if !strings.Contains(warning, "take 1 MiB") || !strings.HasSuffix(warning, oldest+`" deletes the oldest of 1`) {
			t.Errorf("in the era %d the warning is %q", era, warning)
		}
	}
	expect(5e9) // which has had no backup yet
	must(c.epoch(t.Context(), c.put(t, "key", "value")))(t)
	must(c.schedule(t))(t)
	expect(0)
}
