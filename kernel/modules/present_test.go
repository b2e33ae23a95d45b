package modules

import (
	"slices"
	"testing"
	"testing/fstest"
)

func TestADeviceWithoutAModaliasFileIsPresent(t *testing.T) {
	sys := fstest.MapFS{}
	for name, text := range map[string]string{
		"bus/pci/devices/0000:00:1c.0/modalias": "pci:v00008086d000031CC\n",
		"bus/pci/devices/0000:00:1c.0/uevent":   "PCI_CLASS=80501\nMODALIAS=pci:v00008086d000031CC\n",
		"bus/mmc/devices/mmc0:0001/uevent":      "MMC_TYPE=MMC\nMMC_NAME=DA4064\nMODALIAS=mmc:block\n",
		"bus/mmc/devices/mmc1:aaaa/uevent":      "MMC_TYPE=SD\nMODALIAS=mmc:block\n",
		"bus/cpu/devices/cpu0/uevent":           "MODALIAS=cpu:type:x86,ven0000\n\n",
		"bus/acpi/devices/device:00/uevent":     "MODALIAS=\n",
		"bus/memory/devices/memory0/uevent":     "",
		"class/dmi/id/uevent":                   "MODALIAS=dmi:svnDellInc.:\n",
	} {
		sys[name] = &fstest.MapFile{Data: []byte(text)}
	}
	want := []string{"cpu:type:x86,ven0000", "dmi:svnDellInc.:", "mmc:block", "pci:v00008086d000031CC"}
	if got := presentIn(sys); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
