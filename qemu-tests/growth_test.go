//go:build qemu

package qemutests

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

func TestADiskGrowsAtALaterBoot(t *testing.T) {
	c := rig.New(t, localcluster.QEMU)
	cutAt(t, c, "data is running")
	path := c.Machine(t).Disk()
	if err := os.Truncate(path, 1<<40); err != nil {
		t.Fatal(err)
	}
	c.Run(t, c.Up()...)

	if log := c.Run(t, "logs", "data"); !strings.Contains(log, "growing /var") || strings.Contains(log, "cannot grow") {
		t.Errorf("the log of the service data is:\n%s", log)
	}
	const capacity = "jsonpath={.items[0].status.capacity.ephemeral-storage}"
	got, err := resource.ParseQuantity(strings.TrimSpace(c.Run(t, "kubectl", "get", "nodes", "-o", capacity)))
	if err != nil || got.Value() < 980<<30 {
		t.Errorf("the Node has %s of a disk of 1 TiB: %v", &got, err)
	}
	// Zeroing the new inode tables would take 15 GiB.
	if used := rig.Must[os.FileInfo](t)(os.Stat(path)).Sys().(*syscall.Stat_t).Blocks * 512; used > 3<<30 {
		t.Errorf("%d MiB of the disk have been written", used>>20)
	}
}
