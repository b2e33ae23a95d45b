package volume

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/image/imagetest"
)

func TestOnlyAFilesystemOnALargerDeviceIsGrown(t *testing.T) {
	// mke2fs leaves the last MiB of this size unused, which must not lead to a resize at every boot.
	const size = 257 << 20
	image := filepath.Join(t.TempDir(), "image")
	tool(t, "", "mke2fs", "-q", "-t", "ext4", "-b", "4096", "-E", "lazy_journal_init=1", image, "257M")
	for device, want := range map[int64]uint64{size: 0, size + 1<<20: 0, 1 << 30: 1 << 18} {
		imagetest.Must(t, os.Truncate(image, device))
		if got, err := blocksToGrowTo(image); got != want || err != nil {
			t.Errorf("on %d MiB it is to have %d blocks, and not %d: %v", device>>20, got, want, err)
		}
	}
}
