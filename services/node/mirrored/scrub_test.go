package mirrored

import (
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/keelson-os/keelson/storage/drives"
)

func TestARestartDoesNotPutAScrubOff(t *testing.T) {
	m, now := &Mirror{id: uuid.Max}, time.Now()
	due := now.Add(m.untilScrub(now))
	if got := m.untilScrub(due.Add(-time.Hour)); got != time.Hour {
		t.Errorf("an hour before, it is due in %s", got)
	}
	if got := m.untilScrub(due); got != scrubEvery {
		t.Errorf("the next is due in %s", got)
	}
	if other := new(Mirror); other.untilScrub(now) == m.untilScrub(now) {
		t.Error("another mirror is due at the same moment")
	}
}

func TestOnlyAMirrorWithBothHalvesIsScrubbed(t *testing.T) {
	for second, want := range map[string]string{"in_sync": "check", "spare": "idle", "": "idle"} {
		m, md := inSysfs(t, "idle", "in_sync", second)
		if err := m.scrub(); err != nil || drives.Attribute(md, "sync_action") != want {
			t.Errorf("with a half that is %q, it does %s: %v", second, drives.Attribute(md, "sync_action"), err)
		}
	}
}
