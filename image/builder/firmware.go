package builder

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/keelson-os/keelson/base/atomicfile"
)

const firmwareDir = "usr/lib/firmware/"

// firmwarePackages are all in Debian's non-free-firmware. The image takes only what its drivers ask for.
func firmwarePackages() []string {
	return strings.Fields(`intel-microcode amd64-microcode
		firmware-bnx2 firmware-bnx2x firmware-qlogic firmware-realtek firmware-netxen
		firmware-myricom firmware-misc-nonfree firmware-amd-graphics`)
}

// splitFirmwarePackages are Debian 13's. In Debian 12, their files are in firmware-misc-nonfree.
func splitFirmwarePackages() []string {
	return []string{"firmware-intel-misc", "firmware-intel-graphics"}
}

func isFirmwarePackage(name string) bool {
	return slices.Contains(firmwarePackages(), name) || slices.Contains(splitFirmwarePackages(), name)
}

// essentialFirmware has directories that must not be empty in the root.
func essentialFirmware() []string {
	return strings.Fields(`bnx2/ bnx2x/ qed/ rtl_nic/ tigon/ intel/ice/ cxgb4/ i915/ amdgpu/`)
}

// undeclaredFirmware has, by directory, the starts of the files that a driver loads although its module omits them.
func undeclaredFirmware() map[string][]string {
	return map[string][]string{
		"cxgb4":   {"t4-config", "t5-config", "t6-config", "aq1202_fw", "bcm8483"},
		"rtl_nic": {"rtl"},
	}
}

// amdIntegrated has the starts of the files for the graphics in Ryzen processors. Those for cards are many times as
// large. Older chips go by a code name, and newer ones by the version of each of their blocks.
func amdIntegrated() []string {
	return strings.Fields(`raven picasso_ renoir_ green_sardine_ yellow_carp_
		gc_10_3_6_ gc_10_3_7_ gc_11_0_1_ gc_11_0_4_ gc_11_5_ dcn_3_1_ dcn_3_5_
		psp_13_0_4_ psp_13_0_5_ psp_13_0_8_ psp_13_0_11_ psp_14_0_0_ psp_14_0_1_ psp_14_0_4_
		sdma_5_2_6. sdma_5_2_7. sdma_6_0_1. sdma_6_1_ vcn_3_1_2. vcn_4_0_2. vcn_4_0_5. vcn_4_0_6 vpe_6_1_ umsch_mm_`)
}

// namedFirmware returns the files that the modules in dir say they load. It keeps the answer there.
func (b *Builder) namedFirmware(ctx context.Context, dir string, files []string) ([]string, error) {
	kept := filepath.Join(dir, "firmware-names")
	if names, err := os.ReadFile(kept); err == nil {
		return strings.Fields(string(names)), nil
	}
	args := []string{"--field", "firmware"}
	for _, file := range files {
		if strings.Contains(file, ".ko") {
			args = append(args, file)
		}
	}
	modinfo := b.debian.Command(ctx, "usr/sbin/modinfo", args...)
	modinfo.Dir = dir
	names, err := modinfo.Output()
	if err != nil {
		return nil, fmt.Errorf("modinfo: %w", err)
	}
	return strings.Fields(string(names)), atomicfile.WriteFile(kept, names, 0o644)
}

// firmwareFiles returns, in order, Debian's firmware files that have one of the prefixes.
func (b *Builder) firmwareFiles(prefixes ...string) []string {
	var found []string
	for name := range b.debian.Owners {
		if isUnder(name, firmwareDir, prefixes) {
			found = append(found, name)
		}
	}
	slices.Sort(found)
	return found
}

// isUnder reports whether a path begins with dir, followed by one of the prefixes.
func isUnder(name, dir string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, dir+prefix) })
}

// chooseFirmware returns the paths of the files to take, of those that modules name and Debian has.
func (b *Builder) chooseFirmware(named []string) []string {
	chosen, dirs := map[string]bool{}, map[string]bool{}
	for _, name := range named {
		dirs[path.Dir(name)] = true
		isForACard := path.Dir(name) == "amdgpu" && !isUnder(name, "amdgpu/", amdIntegrated())
		if b.debian.Owners[firmwareDir+name] != "" && !isForACard {
			chosen[firmwareDir+name] = true
		}
	}
	for dir, prefixes := range undeclaredFirmware() {
		for _, name := range b.firmwareFiles(dir + "/") {
			if dirs[dir] && isUnder(name, firmwareDir+dir+"/", prefixes) {
				chosen[name] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(chosen))
}

// addFirmware adds each file compressed, which the kernel undoes, and each further copy of one as a link.
func (b *Builder) addFirmware(t *tree, named []string) error {
	// The kernel refuses a frame that does not state its size, and a single segment always does.
	packer, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedBestCompression), zstd.WithSingleSegment(true),
		zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	defer packer.Close()
	stored := map[[sha256.Size]byte]string{}
	for _, source := range b.chooseFirmware(named) {
		name, content := source+".zst", t.fromDebian(source)
		sum := sha256.Sum256(content)
		if first, ok := stored[sum]; ok {
			t.link(name, "/"+first)
			continue
		}
		stored[sum] = name
		t.file(name, packer.EncodeAll(content, nil))
	}
	return t.err()
}

// checkFirmware notices files that Debian has moved to a package which the build does not ask for.
func (t *tree) checkFirmware() error {
	for _, dir := range essentialFirmware() {
		if _, ok := t.nodes[path.Clean(firmwareDir+dir)]; !ok {
			return fmt.Errorf("no package has the firmware that the drivers load from %s; "+
				"add the one that does to firmwarePackages", dir)
		}
	}
	return nil
}
