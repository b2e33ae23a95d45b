package backup

import (
	"testing"

	"github.com/keelson-os/keelson/storage/backupfile"
)

func TestRetentionGoesByCountAndSizeAndKeepsTheNewest(t *testing.T) {
	all := []backupfile.Entry{{Size: 10}, {Size: 10}, {Size: 10}, {Size: 10}}
	for _, c := range []struct{ count, room, want int }{{4, 40, 0}, {9, 99, 0}, {3, 99, 1}, {1, 99, 3}, {4, 39, 1}, {4, 20, 2}, {4, 5, 3}} {
		if got := len(surplus(all, c.count, int64(c.room))); got != c.want {
			t.Errorf("with room for %d of %d bytes, %d go, not %d", c.count, c.room, got, c.want)
		}
	}
}
