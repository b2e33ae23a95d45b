package builder

import (
	"encoding/binary"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/keelson-os/keelson/image/debian"
	"github.com/keelson-os/keelson/image/imagetest"
)

func withFirmware(t *testing.T, files map[string]string) *Builder {
	b := &Builder{debian: &debian.Tree{Dir: t.TempDir(), Owners: map[string]string{}}, used: map[string]bool{}}
	for name, content := range files {
		b.debian.Owners[firmwareDir+name] = "package"
		path := b.inDebian(firmwareDir + name)
		imagetest.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		imagetest.Must(t, os.WriteFile(path, []byte(content), 0o644))
	}
	return b
}

// asTheKernelUnpacks insists on the size in the header.
func asTheKernelUnpacks(t *testing.T, packed []byte) string {
	t.Helper()
	var header zstd.Header
	imagetest.Must(t, header.Decode(packed))
	if !header.HasFCS {
		t.Error("a file does not state its size")
	}
	content, err := zstd.DecodeTo(nil, packed)
	imagetest.Must(t, err)
	return string(content)
}

func TestOnlyTheFirmwareThatDriversLoadIsTakenAndEachFileOnce(t *testing.T) {
	b := withFirmware(t, map[string]string{
		"bnx2x/new.fw":           "new",
		"bnx2x/old.fw":           "old",
		"amdgpu/renoir_mec.bin":  "same",
		"amdgpu/renoir_mec2.bin": "same",
		"amdgpu/navi10_mec.bin":  "a card's",
		"cxgb4/t6-config.txt":    "undeclared",
		"rtl_nic/rtl8168h-2.fw":  "of a driver that is left out",
	})
	tree := b.newTree()
	imagetest.Must(t, b.addFirmware(tree, strings.Fields(`bnx2x/new.fw cxgb4/absent.bin
		amdgpu/renoir_mec.bin amdgpu/renoir_mec2.bin amdgpu/navi10_mec.bin`)))
	var got []string
	for _, name := range tree.paths() {
		switch n := tree.nodes[name]; n.mode.Type() {
		case 0:
			got = append(got, name+": "+asTheKernelUnpacks(t, n.data))
		case fs.ModeSymlink:
			got = append(got, name+" -> "+string(n.data))
		}
	}
	want := []string{
		firmwareDir + "amdgpu/renoir_mec.bin.zst: same",
		firmwareDir + "amdgpu/renoir_mec2.bin.zst -> /" + firmwareDir + "amdgpu/renoir_mec.bin.zst",
		firmwareDir + "bnx2x/new.fw.zst: new",
		firmwareDir + "cxgb4/t6-config.txt.zst: undeclared",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if err := tree.checkFirmware(); err == nil || !strings.Contains(err.Error(), "bnx2/") {
		t.Errorf("a root without bnx2's firmware: %v", err)
	}
}

// intelUpdate returns an update of 2 KiB. The oldest kind states no sizes.
func intelUpdate(revision byte, statesSizes bool) string {
	update := make([]byte, 2048)
	update[0], update[4] = 1, revision
	if statesSizes {
		binary.LittleEndian.PutUint32(update[28:], 2000)
		binary.LittleEndian.PutUint32(update[32:], 2048)
	}
	return string(update)
}

func TestMicrocodeIsJoinedWithoutCopies(t *testing.T) {
	old, shared, own := intelUpdate(1, false), intelUpdate(2, true), intelUpdate(3, true)
	b := withFirmware(t, map[string]string{
		"intel-ucode/06-01": old + shared,
		"intel-ucode/06-02": shared + own,
		"amd-ucode/a.bin":   "a",
		"amd-ucode/b.bin":   "b",
		"amd-ucode/README":  "text",
	})
	tree := b.newTree()
	imagetest.Must(t, b.addMicrocode(tree))
	if got := tree.nodes[microcodeDir+"GenuineIntel.bin"].data; string(got) != old+shared+own {
		t.Errorf("Intel's has %d bytes", len(got))
	}
	if got := tree.nodes[microcodeDir+"AuthenticAMD.bin"].data; string(got) != "ab" {
		t.Errorf("AMD's is %q", got)
	}
}

func TestMissingOrDamagedMicrocodeFailsTheBuild(t *testing.T) {
	for name, files := range map[string]map[string]string{
		"none of Intel's": {"amd-ucode/a.bin": "a"},
		"none of AMD's":   {"intel-ucode/06-01": intelUpdate(1, true)},
		"cut short":       {"amd-ucode/a.bin": "a", "intel-ucode/06-01": intelUpdate(1, true)[:1000]},
	} {
		if b := withFirmware(t, files); b.addMicrocode(b.newTree()) == nil {
			t.Errorf("%s: the build goes on", name)
		}
	}
}
