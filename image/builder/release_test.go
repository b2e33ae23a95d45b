package builder

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/update"
	"github.com/keelson-os/keelson/kernel/modules"
)

// built is where "make build" leaves its work. A test in package erofs shows that cache/root is what the image holds.
const built = "../../out"

func TestTheBuiltImageHasMicrocodeAndLittleFirmware(t *testing.T) {
	file, err := os.Open(filepath.Join(built, UpdateFile))
	if err != nil {
		t.Fatalf("run make build first: %v", err)
	}
	defer file.Close()
	u, err := update.Open(file)
	imagetest.Must(t, err)
	for _, name := range []string{"GenuineIntel.bin", "AuthenticAMD.bin"} {
		if !bytes.Contains(u.Kernel, []byte(microcodeDir+name)) {
			t.Errorf("the kernel image lacks %s", name)
		}
	}

	firmware := os.DirFS(filepath.Join(built, "cache/root", firmwareDir))
	for _, pattern := range []string{"bnx2x/*", "intel/ice/ddp/ice.pkg.zst", "i915/adlp_guc*", "amdgpu/renoir_*"} {
		if found, _ := fs.Glob(firmware, pattern); len(found) == 0 {
			t.Errorf("the root lacks the firmware %s", pattern)
		}
	}
	var size int64
	imagetest.Must(t, fs.WalkDir(firmware, ".", func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			size += info.Size()
		}
		return err
	}))
	// Debian 12's takes half of this, and later releases have more chips.
	if size > 24<<20 {
		t.Errorf("the firmware adds %d MiB to every update", size>>20)
	}
}

func TestTheBuiltImageDrivesTheDevicesOfServersAndMiniPCs(t *testing.T) {
	dirs, _ := filepath.Glob(filepath.Join(built, "cache/root", layout.Modules, "*")) // the pattern is valid
	if len(dirs) != 1 {
		t.Fatal("run make build first")
	}
	index, err := modules.Open(dirs[0])
	imagetest.Must(t, err)
	pci := func(vendor, device, class string) string {
		return "pci:v0000" + vendor + "d0000" + device + "sv00000000sd00000000bc" + class + "sc00i00"
	}
	for module, alias := range map[string]string{
		"mmc_block":        "mmc:block",
		"i915":             pci("8086", "46D1", "03"), // N100
		"amdgpu":           pci("1002", "1638", "03"), // Ryzen 5000
		"k10temp":          pci("1022", "166D", "06"),
		"coretemp":         "cpu:type:x86,ven0000fam0006mod00BE:feature:,0000,01C0",
		"kvm_intel":        "cpu:type:x86,ven0000fam0006mod00BE:feature:,0000,0085",
		"acpi_power_meter": "acpi:ACPI000D:",
		"mlx5_ib":          "auxiliary:mlx5_core.rdma",
		"cp210x":           "usb:v10C4pEA60d0100dc00dsc00dp00icFFisc00ip00in00",
	} {
		if got := index.Match(alias); !slices.Contains(got, module) {
			t.Errorf("%s is driven by %q, and not by %s", alias, got, module)
		}
	}
	// These have no alias, and are loaded by name.
	for module := range strings.FieldsSeq("drivetemp it87 nct6775 raid1") {
		if index.Files(module) == nil {
			t.Errorf("the image lacks %s", module)
		}
	}
}
