package reserved

import "testing"

func TestFullVolumesLeaveRoomForImagesAndLogs(t *testing.T) {
	for _, c := range []struct{ partition, claims, imagesAndLogs int64 }{
		{2 * gib, 1208 * mib, 716 * mib}, // the smallest disk
		{21 * gib, 16117 * mib, 4 * gib}, // a local cluster's
		{29 * gib, 23756 * mib, 4157 * mib},
		{1000 * gib, 800 * gib, 140 * gib},
	} {
		claims := ForClaims(c.partition)
		left := c.partition - claims - c.partition*(EvictBelow+1)/100 // ext4 keeps 1%
		near := func(a, b int64) bool { return max(a-b, b-a) <= mib }
		if !near(claims, c.claims) || !near(left, c.imagesAndLogs) {
			t.Errorf("of %d MiB, claims get %d, and images and logs %d", c.partition/mib, claims/mib, left/mib)
		}
	}
}
