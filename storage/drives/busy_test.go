package drives_test

import (
	"os"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/keelson-os/keelson/storage/drives"
)

func TestControllersAndDisksThatAreStillStartingAreNamed(t *testing.T) {
	files := fstest.MapFS{}
	for path, content := range map[string]string{
		"nvme/nvme0/state":                        "live",
		"nvme/nvme1/state":                        "connecting",
		"nvme/nvme2/state":                        "dead",
		"scsi_host/host0/state":                   "running",
		"scsi_host/host1/state":                   "recovery",
		"scsi_disk/0:0:0:0/device/block/sda/size": "1",
		"scsi_disk/0:0:1:0/device/type":           "0",
	} {
		files["class/"+path] = &fstest.MapFile{Data: []byte(content + "\n")}
	}
	sys := t.TempDir()
	if err := os.CopyFS(sys, files); err != nil {
		t.Fatal(err)
	}
	if got := drives.Busy(sys); !slices.Equal(got, []string{"nvme nvme1", "scsi_host host1", "scsi_disk 0:0:1:0"}) {
		t.Errorf("got %q", got)
	}
}
