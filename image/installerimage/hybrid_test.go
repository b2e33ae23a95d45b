package installerimage

import (
	"bytes"
	"encoding/binary"
	"os"
	"testing"

	"github.com/diskfs/go-diskfs/partition/gpt"

	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/storage/esp"
)

func TestAnISOStartsTheSameProgramAsADiscAndAsAStick(t *testing.T) {
	program, err := imagetest.Key(t).Sign(imagetest.Program(t))
	imagetest.Must(t, err)
	f := written(t, func(f *os.File) error { return WriteISO(f, program) })
	blockNamedAt := func(offset int64) int64 {
		number := make([]byte, 4)
		_, err := f.ReadAt(number, offset)
		imagetest.Must(t, err)
		return int64(binary.LittleEndian.Uint32(number)) * block
	}
	// El Torito's boot record names the catalogue, whose second entry names the boot image.
	onDisc := blockNamedAt(blockNamedAt(17*block+0x47) + 32 + 8)

	imagetest.Must(t, f.Truncate(8<<30)) // a stick is larger than the file
	table, err := gpt.Read(f, sector, sector)
	imagetest.Must(t, err)
	if len(table.Partitions) != 1 || !table.ProtectiveMBR || table.RecoveredFromBackup {
		t.Fatalf("the table is %+v", table)
	}
	p := table.Partitions[0]
	if p.Type != gpt.EFISystemPartition || p.GetStart() != onDisc || p.GetSize() != fatSize(program) {
		t.Errorf("the partition is %+v, and the disc's boot image is at %d", p, onDisc)
	}
	got, err := esp.Region{Disk: f, Offset: p.GetStart(), Size: p.GetSize(), Sector: sector}.Read(esp.Loader)
	imagetest.Must(t, err)
	if !bytes.Equal(got, program) || !Is(f) {
		t.Error("the stick is not an installer image with the program")
	}
}
