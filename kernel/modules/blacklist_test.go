package modules

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestABlacklistedModuleIsNotPickedForADeviceThatAppears(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"modules.dep":     "kernel/drivers/gpu/i915.ko:\nkernel/drivers/net/igc.ko:\nkernel/drivers/net/igb.ko:\n",
		"modules.alias":   "alias pci:screen i915\nalias pci:new igc\nalias pci:old igb\n",
		"modules.softdep": "",
		"modules.builtin": "",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	x, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	x.commandLine = parseCommandLine("modprobe.blacklist=i915,igb")
	urgent, later := x.ByUrgency("pci:screen", "pci:new", "pci:old")
	if !slices.Equal(urgent, []string{"igc"}) || len(later) > 0 {
		t.Errorf("it loads %v, and later %v", urgent, later)
	}
}
