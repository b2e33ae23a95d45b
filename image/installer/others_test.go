package installer_test

import (
	"strings"
	"testing"

	"github.com/diskfs/go-diskfs/partition/gpt"

	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/installer"
)

func TestTheInstallerNamesAnOldSystemThatItLeavesAlone(t *testing.T) {
	for want, types := range map[string][]gpt.Type{
		"holds data in partitions of Windows,": {gpt.EFISystemPartition, gpt.MicrosoftReserved, gpt.MicrosoftBasicData},
		"of Windows and Linux,":                {gpt.MicrosoftBasicData, gpt.LinuxLVM},
		"holds data,":                          {gpt.EFISystemPartition},
	} {
		for _, sector := range []int{512, 4096} {
			table := gpt.Table{LogicalSectorSize: sector, PhysicalSectorSize: sector, ProtectiveMBR: true}
			for i, kind := range types {
				start := uint64(i+1) * 2048
				p := gpt.Partition{Index: i + 1, Start: start, End: start + 2047, Type: kind}
				table.Partitions = append(table.Partitions, &p)
			}
			f := newDisk(t)
			imagetest.Must(t, f.Truncate(size))
			imagetest.Must(t, table.Write(f, size))
			_, _, err := installer.Plan{}.Decide([]installer.Survey{examine(t, f, int64(sector))})
			if err == nil || !strings.Contains(err.Error(), want+" and was not touched; make an installer image") {
				t.Errorf("want %q, got: %v", want, err)
			}
		}
	}
}
