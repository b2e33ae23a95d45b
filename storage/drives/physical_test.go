package drives

import (
	"path/filepath"
	"slices"
	"testing"
)

func TestThePhysicalDisksAreTheMachinesOwnWhoeverUsesThem(t *testing.T) {
	block, _ := everyKindOfDisk(t)
	sysfs{t, filepath.Dir(block)}.write("pci0000:00/0000:00:01.0/nvme/nvme0/nvme0n1/ro", "1")
	var names []string
	for _, dir := range physicalIn(block) {
		names = append(names, filepath.Base(dir))
	}
	for name, want := range map[string]bool{
		"sda": true, "mmcblk0": true, "nvme0n1": true, "vda": true, "vdb": true, "vdc": true, "vdd": true,
		"sr0": false, "sdb": false, "sdc": false, "sde": false, "nvme3n1": false,
	} {
		if slices.Contains(names, name) != want {
			t.Errorf("%s is to be listed: %t, and they are %v", name, want, names)
		}
	}
}
