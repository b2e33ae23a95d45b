package modules_test

import (
	"os"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/keelson-os/keelson/kernel/modules"
)

func TestABootDoesNotWaitForGraphicsOrSensors(t *testing.T) {
	dir := t.TempDir()
	err := os.CopyFS(dir, fstest.MapFS{
		"modules.dep": {Data: []byte("kernel/drivers/gpu/drm/i915/i915.ko.xz:\nkernel/drivers/hwmon/coretemp.ko.xz:\n" +
			"kernel/arch/x86/crypto/aesni-intel.ko:\nkernel/drivers/net/igc.ko.xz: kernel/drivers/hwmon/core.ko.xz\n")},
		"modules.alias": {Data: []byte("alias pci:1 i915\nalias pci:2 igc\n" +
			"alias cpu:* coretemp\nalias cpu:* aesni_intel\n")},
		"modules.softdep": {},
	})
	if err != nil {
		t.Fatal(err)
	}
	index, err := modules.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	urgent, later := index.ByUrgency("cpu:x86", "pci:1", "pci:2", "pci:3")
	if !slices.Equal(urgent, []string{"aesni_intel", "igc"}) || !slices.Equal(later, []string{"coretemp", "i915"}) {
		t.Errorf("the boot waits for %q, and not for %q", urgent, later)
	}
}
