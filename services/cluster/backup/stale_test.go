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
	if warning := StaleWarning(c.archiver.Dir, 0); warning != "" {
		t.Errorf("with one epoch: %s", warning)
	}
	expect := func(recoveryEpoch int64) {
		t.Helper()
		oldest := must(backupfile.List(c.archiver.Dir))(t)[0].Name
		warning := StaleWarning(c.archiver.Dir, recoveryEpoch)
		if !strings.Contains(warning, "take 1 MiB") || !strings.HasSuffix(warning, oldest+`" deletes the oldest of 1`) {
			t.Errorf("in the recovery epoch %d the warning is %q", recoveryEpoch, warning)
		}
	}
	expect(5e9) // which has had no backup yet
	must(c.lineage(t.Context(), c.put(t, "key", "value")))(t)
	must(c.schedule(t))(t)
	expect(0)
}
