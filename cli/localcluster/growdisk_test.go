package localcluster

import (
	"os"
	"path/filepath"
	"testing"
)

func TestADiskGrowsAndNeverShrinks(t *testing.T) {
	dir := t.TempDir()
	disk := filepath.Join(dir, "disk")
	if err := os.WriteFile(disk, []byte("image"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, size := range []int64{0, 8, 2} {
		for _, path := range []string{disk, dir} {
			if err := growDisk(path, size); err != nil {
				t.Fatal(err)
			}
		}
	}
	if data, err := os.ReadFile(disk); string(data) != "image\x00\x00\x00" {
		t.Errorf("the disk holds %q: %v", data, err)
	}
}
