package installer

import (
	"slices"
	"strings"

	"github.com/diskfs/go-diskfs/partition/gpt"

	"github.com/keelson-os/keelson/storage/disk"
)

// otherSystems names the systems that a disk's partitions belong to, so that its owner can tell whether to wipe it.
// It goes by the types in a GPT, and names none for any other disk.
func otherSystems(f disk.Device, sector int64) (names []string) {
	table, err := gpt.Read(f, int(sector), int(sector))
	if err != nil {
		return nil
	}
	for _, p := range table.Partitions {
		if name := systemOf(p.Type); name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func systemOf(partition gpt.Type) string {
	switch partition {
	case gpt.MicrosoftReserved, gpt.MicrosoftBasicData, gpt.MicrosoftWindowsRecovery, gpt.MicrosoftLDMData,
		gpt.MicrosoftStorageSpaces:
		return "Windows"
	case gpt.LinuxFilesystem, gpt.LinuxRootX86_64, gpt.LinuxHome, gpt.LinuxSwap, gpt.LinuxLVM, gpt.LinuxRAID,
		gpt.LinuxLUKS:
		return "Linux"
	case gpt.VMwareVMFS, gpt.VMwareDiagnostic, gpt.VMwareVirtualSAN:
		return "VMware"
	case gpt.FreeBSDBoot, gpt.FreeBSDUFS, gpt.FreeBSDZFS:
		return "FreeBSD"
	case gpt.AppleAPFS, gpt.AppleHFS:
		return "macOS"
	}
	return ""
}

// Holds describes the disk's content, as the rest of a sentence that begins with the disk.
func (s Survey) Holds() string {
	if len(s.Others) == 0 {
		return s.Content.String()
	}
	return s.Content.String() + " in partitions of " + strings.Join(s.Others, " and ")
}
