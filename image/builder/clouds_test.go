package builder

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/uki"
	"github.com/keelson-os/keelson/image/update"
	"github.com/keelson-os/keelson/kernel/modules"
)

func pciAlias(vendor, device, class string) string {
	return "pci:v0000" + vendor + "d0000" + device + "sv00000000sd00000000bc" + class[:2] + "sc" + class[2:4] +
		"i" + class[4:]
}

// cloudDisks has what leads to a cloud's system disk, by the alias under which the kernel announces it.
func cloudDisks() map[string]string {
	return map[string]string{
		pciAlias("1D0F", "8061", "010802"):       "nvme", // EBS
		pciAlias("1AE0", "001F", "010802"):       "nvme", // GCP
		pciAlias("1414", "00A9", "010802"):       "nvme", // Azure
		"virtio:d00000008v00001AF4":              "virtio_scsi",
		"virtio:d00000002v00001AF4":              "virtio_blk",
		"scsi:t-0x00":                            "sd_mod",
		"xen:vbd":                                "xen_blkfront",
		"acpi:VMBUS:":                            "hv_vmbus",
		"acpi:MSFT1000:VMBUS:":                   "hv_vmbus",
		"vmbus:d96361baa104294db60572e2ffb1dc7f": "hv_storvsc",
		"vmbus:1df6c444444400449d52802e27ede19f": "pci_hyperv",
	}
}

// cloudDevices has the rest of what clouds give a machine.
func cloudDevices() map[string]string {
	return map[string]string{
		pciAlias("1D0F", "EC20", "020000"):       "ena",
		pciAlias("8086", "10ED", "020000"):       "ixgbevf",
		pciAlias("1AE0", "0042", "020000"):       "gve",
		pciAlias("8086", "1452", "020000"):       "idpf",
		pciAlias("1414", "00BA", "020000"):       "mana",
		pciAlias("15B3", "1004", "020000"):       "mlx4_core",
		"auxiliary:mlx4_core.eth":                "mlx4_en",
		pciAlias("15B3", "1016", "020000"):       "mlx5_core",
		pciAlias("15B3", "101A", "020000"):       "mlx5_core",
		"virtio:d00000001v00001AF4":              "virtio_net",
		"virtio:d00000004v00001AF4":              "virtio_rng",
		"xen:vif":                                "xen_netfront",
		"scsi:t-0x05":                            "sr_mod",
		"fs-iso9660":                             "isofs",
		"vmbus:635161f83edfc546913ff2d2f965ed0e": "hv_netvsc",
		"vmbus:31600b0e13523449818b38d90ced39db": "hv_utils", // shutdown
		"vmbus:30e62795aed07b49adcee80ab0175caf": "hv_utils", // time
	}
}

func TestTheBuiltImageDrivesTheDevicesOfClouds(t *testing.T) {
	dirs, _ := filepath.Glob(filepath.Join(built, "cache/root", layout.Modules, "*")) // the pattern is valid
	if len(dirs) != 1 {
		t.Fatal("run make build first")
	}
	index, err := modules.Open(dirs[0])
	imagetest.Must(t, err)
	initramfs := builtSection(t, uki.Initramfs)
	for _, devices := range []map[string]string{cloudDisks(), cloudDevices()} {
		for alias, module := range devices {
			if got := index.Match(alias); !slices.Contains(got, module) {
				t.Errorf("%s is driven by %q, and not by %s", alias, got, module)
			}
			for _, file := range index.Files(module) {
				_, err := os.Stat(filepath.Join(dirs[0], file))
				imagetest.Must(t, err)
			}
		}
	}
	for _, module := range cloudDisks() {
		for _, file := range index.Files(module) {
			// Only the name of an entry of the archive ends in a zero byte.
			if !bytes.Contains(initramfs, []byte(file+"\x00")) {
				t.Errorf("the initramfs lacks %s, which %s needs", file, module)
			}
		}
		if !bytes.Contains(initramfs, []byte(" "+module+"\n")) {
			t.Errorf("the initramfs has no alias for %s", module)
		}
	}
}

func TestTheBuiltImageSpeaksOnTheSerialPortThatCloudsRecord(t *testing.T) {
	if line := string(builtSection(t, uki.CommandLine)); !strings.Contains(line, "console=ttyS0,115200") {
		t.Errorf("the command line is %s", line)
	}
}

func builtSection(t *testing.T, name string) []byte {
	t.Helper()
	file, err := os.Open(filepath.Join(built, UpdateFile))
	if err != nil {
		t.Fatalf("run make build first: %v", err)
	}
	defer file.Close()
	u, err := update.Open(file)
	imagetest.Must(t, err)
	_, sections, err := uki.Split(u.Kernel)
	imagetest.Must(t, err)
	i := slices.IndexFunc(sections, func(s uki.Section) bool { return s.Name == name })
	if i < 0 {
		t.Fatalf("the kernel image has no section %s", name)
	}
	return sections[i].Data
}
