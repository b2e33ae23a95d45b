package builder

import (
	"log"
	"maps"
	"path"
	"slices"
	"strings"
)

const firmwareDir = "usr/lib/firmware/"

// firmwarePackages are all in Debian's non-free-firmware. Debian 12 has no firmware-intel-misc: there, its files are in
// firmware-misc-nonfree.
func firmwarePackages() []string {
	return strings.Fields(`intel-microcode amd64-microcode
		firmware-bnx2 firmware-bnx2x firmware-qlogic firmware-realtek firmware-netxen
		firmware-myricom firmware-misc-nonfree firmware-intel-misc`)
}

// nicFirmware lists the prefixes of the files that wired NICs load. The packages have far more.
func nicFirmware() []string {
	return strings.Fields(`bnx2/ bnx2x/ qed/ ql2 rtl_nic/ tigon/ intel/ice/
		cxgb3/ cxgb4/ e100/ tehuti/ phanfw. myri10ge_`)
}

// warnOfMissingFirmware is given the firmware packages that are not on offer.
func warnOfMissingFirmware(missing []string) {
	missing = slices.DeleteFunc(slices.Clone(missing), func(name string) bool { return name == "firmware-intel-misc" })
	if len(missing) > 0 {
		log.Printf("warning: the image will lack %s. Some NICs and CPUs need them: "+
			"add non-free-firmware to apt's components.", strings.Join(missing, ", "))
	}
}

// firmwareFiles returns, in order, Debian's firmware files that have one of the prefixes.
func (b *Builder) firmwareFiles(prefixes ...string) []string {
	var found []string
	for _, name := range slices.Sorted(maps.Keys(b.debian.Owners)) {
		if isUnder(name, firmwareDir, prefixes) {
			found = append(found, name)
		}
	}
	return found
}

// isUnder reports whether a path begins with dir, followed by one of the prefixes.
func isUnder(name, dir string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, dir+prefix) })
}

func (b *Builder) addFirmware(t *tree) {
	for _, name := range b.firmwareFiles(nicFirmware()...) {
		t.file(name, t.fromDebian(name))
	}
}

// addMicrocode puts the CPUs' microcode where the kernel looks before it starts the other CPUs. That works only because
// the initramfs is not compressed.
func (b *Builder) addMicrocode(t *tree) {
	for vendor, dir := range map[string]string{"GenuineIntel": "intel-ucode/", "AuthenticAMD": "amd-ucode/"} {
		var all []byte
		for _, name := range b.firmwareFiles(dir) {
			if vendor == "GenuineIntel" || path.Ext(name) == ".bin" {
				all = append(all, t.fromDebian(name)...)
			}
		}
		if all != nil {
			t.file("kernel/x86/microcode/"+vendor+".bin", all)
		}
	}
}
