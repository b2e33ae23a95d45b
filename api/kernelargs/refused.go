package kernelargs

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

const (
	replacesInit = "it could replace init or the initramfs, in a file that unseals the disks"
	replacesRoot = "it could replace the root, in a file that unseals the disks"
	runsCode     = "it could run code that is not the image's, from a file that unseals the disks"
)

// A refusal is for the arguments whose names match one of its patterns. The kernel takes a flag such as noinitrd with
// anything after it, so those end in a star.
type refusal struct{ patterns, why string }

func refusals() []refusal {
	return []refusal{
		{"init rdinit initrd* noinitrd* initramfs* bootconfig", replacesInit},
		{"root rootfstype rootflags rootwait* rootdelay ro rw nfsroot* cifsroot blkdevparts", replacesRoot},
		{"load_ramdisk prompt_ramdisk ramdisk_start md raid md_mod.* dm_mod.create dm_mod.waitfor", replacesRoot},
		{"dm_verity.*", replacesRoot},
		{"resume* efivar_ssdt acpi_rsdp firmware_class.path", runsCode},
		// These name a program for the kernel to run.
		{"*.usermode_helper nfs.cache_getent nfsd.cltrack_prog uvesafb.v86d", runsCode},
		// These hand the kernel's memory to whoever is at a port.
		{"kgdb* ekgdb* ohci1394_dma firewire_ohci.remote_dma", runsCode},
		{"keelson.*", "Keelson sets it itself"},
		// The kernel sets these before init starts, and several name a program.
		{"sysctl.*", `set it under "sysctls"`},
		{"noefi*", "a node needs the firmware's variables to start"},
	}
}

// objection says why an argument is refused, or returns "". The name has no hyphens.
func objection(name, value string) string {
	for _, r := range refusals() {
		for pattern := range strings.FieldsSeq(r.patterns) {
			if matches, _ := path.Match(pattern, name); matches { // the patterns are valid
				return r.why
			}
		}
	}
	return objectionToValue(name, value)
}

// objectionToValue is for the arguments that are refused only with some values.
func objectionToValue(name, value string) string {
	list := strings.Split(value, ",")
	switch {
	case name == "panic" && !regexp.MustCompile(`^-?[1-9]\d{0,2}$`).MatchString(value):
		return "a node that panics must restart to end its trial; give from 1 to 999 seconds, or -1 for at once"
	case name == "initcall_blacklist" && slices.ContainsFunc(list, isVitalInitcall):
		return "it could keep the kernel from unpacking the initramfs or from starting the TPM; it may name only " +
			strings.Join(optionalInitcalls(), ", ")
	case name == "lsm" && !slices.Contains(list, "lockdown"):
		return "without lockdown in the list, the kernel would load unsigned code under Secure Boot"
	case name == "efi" && slices.Contains(list, "noruntime"):
		return "a node needs the firmware's variables to start"
	}
	return ""
}

// optionalInitcalls are those that people turn off, to pass a graphics card through or to pick another driver.
func optionalInitcalls() []string {
	return []string{"sysfb_init", "simpledrm_platform_driver_init", "acpi_cpufreq_init", "amd_pstate_init"}
}

func isVitalInitcall(name string) bool { return !slices.Contains(optionalInitcalls(), name) }

// objectionToHidden is for what an argument does beside what its name says.
func objectionToHidden(argument string) string {
	if name := Name(argument); !strings.Contains(name, ".") && name != strings.ToLower(name) {
		return "the kernel's arguments are in lower case, and it would make this one init's environment or argument"
	}
	// The kernel's EFI stub looks for this text anywhere in the line.
	if strings.Contains(argument, "initrd=") {
		return replacesInit
	}
	// The parsers of the earliest arguments know no quotes, and so take each word of a value for an argument.
	for _, word := range strings.Fields(argument)[1:] {
		if word = strings.Trim(word, `"`); strings.Contains(word, "=") || word == "--" {
			return "part of its value could be taken for another argument"
		}
	}
	return ""
}
