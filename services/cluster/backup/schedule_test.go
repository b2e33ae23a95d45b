package backup

import (
	"testing"
	"time"

	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/storage/backupfile"
)

func TestRetentionGoesByCountAndSizeAndKeepsTheNewest(t *testing.T) {
	all := []backupfile.Entry{{Size: 10}, {Size: 10}, {Size: 10}, {Size: 10}}
	cases := []struct{ count, room, want int }{
		{4, 40, 0}, {9, 99, 0}, {3, 99, 1}, {1, 99, 3}, {4, 39, 1}, {4, 20, 2}, {4, 5, 3},
	}
	for _, c := range cases {
		if got := len(surplus(all, c.count, int64(c.room))); got != c.want {
			t.Errorf("with room for %d of %d bytes, %d go, not %d", c.count, c.room, got, c.want)
		}
	}
}

func TestWhenABackupIsDue(t *testing.T) {
	sound, between := backupfile.Header{Examined: true, Step: 3}, membership.Rotation{Step: 3}
	for name, c := range map[string]struct {
		age      time.Duration
		epoch    string
		header   backupfile.Header
		rotation membership.Rotation
		due      bool
	}{
		"a recent one":      {time.Minute, "own", sound, between, false},
		"an old one":        {2 * time.Hour, "own", sound, between, true},
		"from the future":   {-time.Hour, "own", sound, between, true},
		"before a restore":  {time.Minute, "other", sound, between, true},
		"never examined":    {time.Minute, "own", backupfile.Header{Step: 3}, between, true},
		"before a rotation": {time.Minute, "own", sound, membership.Rotation{Step: 6}, true},
		"during a rotation": {time.Minute, "own", sound, membership.Rotation{Step: 4, Stage: "trust-both"}, false},
	} {
		all := []backupfile.Entry{{ID: "id", Epoch: c.epoch, Time: time.Now().Add(-c.age)}}
		header := func(string) (backupfile.Header, error) { return c.header, nil }
		if _, recent := (lineage{id: "id", name: "own"}).newest(all, header, time.Hour, c.rotation); recent == c.due {
			t.Errorf("%s: a backup is due: %t", name, !recent)
		}
	}
}
