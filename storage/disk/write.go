package disk

import (
	"io"
	"os"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"github.com/google/uuid"
)

// luksHeaderSize covers a LUKS header with its keyslots.
const luksHeaderSize = 8 * mib

// Clear makes a disk blank, and destroys the keys of any volumes that Keelson made on it.
func Clear(f Device) error {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	// The tail goes first: firmware would restore the table from there.
	plain := []int64{size - luksHeaderSize, 0, mib, Offset(State), Offset(Data)}
	for _, offset := range append(plain, MemberOffset, ArrayOffset+Offset(State), ArrayOffset+Offset(Data)) {
		if offset < 0 || offset+luksHeaderSize > size {
			continue
		}
		if err := eraseHeader(f, offset); err != nil {
			return err
		}
	}
	return nil
}

// eraseHeader durably overwrites as much as a LUKS header takes with zeros.
func eraseHeader(f Device, offset int64) error {
	if _, err := f.WriteAt(make([]byte, luksHeaderSize), offset); err != nil {
		return err
	}
	return f.Sync()
}

// writeFirstTable gives a blank disk its first table.
func writeFirstTable(f Device, table *gpt.Table, size int64) error {
	if _, err := f.WriteAt(biosProgram(), 0); err != nil {
		return err
	}
	return table.Write(f, size)
}

// Install writes a table with all partitions, and fresh GUIDs. Until then no firmware boots the disk.
func Install(f Device, sector int64) error {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	return writeFirstTable(f, newTable(Data, size, sector, randomGUID), size)
}

// BootPartition returns the EFI system partition of a disk that holds Keelson.
func BootPartition(f *os.File, sector int64) (*gpt.Partition, error) {
	table, err := readOurs(f, sector)
	if err != nil {
		return nil, err
	}
	return table.Partitions[ESP-1], nil
}

// singlePartitionTable returns a table in which p fills the disk, but for a MiB at each end.
func singlePartitionTable(size, sector int64, p gpt.Partition) *gpt.Table {
	length := size/mib*mib - 2*mib
	p.Index = 1
	p.Start = uint64(mib / sector)
	p.End = uint64((mib+length)/sector - 1)
	p.Size = uint64(length)
	return &gpt.Table{
		LogicalSectorSize:  int(sector),
		PhysicalSectorSize: int(sector),
		ProtectiveMBR:      true,
		GUID:               uuid.NewString(),
		Partitions:         []*gpt.Partition{&p},
	}
}

// WriteInstallerTable makes f a disk with only an EFI system partition, at [Offset] of [ESP]. The partition's size must
// be a whole number of MiB.
func WriteInstallerTable(f *os.File, partitionSize int64) error {
	size := partitionSize + 2*mib
	if err := f.Truncate(size); err != nil {
		return err
	}
	p := gpt.Partition{Name: InstallerImageLabel, Type: gpt.EFISystemPartition, GUID: uuid.NewString()}
	return writeFirstTable(f, singlePartitionTable(size, imageSector, p), size)
}
