package disk

import (
	"io"
	"os"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"github.com/google/uuid"
)

// headerSize covers a LUKS header with its key slots.
const headerSize = 8 * mib

// Clear makes a disk blank, and destroys the keys of any volumes that Keelson made on it.
func Clear(f Device) error {
	size, err := f.Seek(0, io.SeekEnd)
	// The tail goes first: firmware would restore the table from there.
	for _, offset := range []int64{size - headerSize, 0, mib, Offset(State), Offset(Data)} {
		if err == nil && offset >= 0 && offset+headerSize <= size {
			err = erase(f, offset)
		}
	}
	return err
}

func erase(f Device, offset int64) error {
	if _, err := f.WriteAt(make([]byte, headerSize), offset); err != nil {
		return err
	}
	return f.Sync()
}

// write gives a blank disk its first table.
func write(f Device, table *gpt.Table, size int64) error {
	if _, err := f.WriteAt(biosProgram(), 0); err != nil {
		return err
	}
	return table.Write(f, size)
}

// Install writes a table with all partitions, and fresh GUIDs. Until then no firmware boots the disk.
func Install(f *os.File, sector int64) error {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	return write(f, newTable(Data, size, sector, func(string) uuid.UUID { return uuid.New() }), size)
}

// BootPartition returns the EFI system partition of a disk that holds Keelson.
func BootPartition(f *os.File, sector int64) (*gpt.Partition, error) {
	table, err := readOurs(f, sector)
	if err != nil {
		return nil, err
	}
	return table.Partitions[ESP-1], nil
}

// oneTable has a single partition, from the first MiB to the last.
func oneTable(size, sector int64, p gpt.Partition) *gpt.Table {
	length := size/mib*mib - 2*mib
	p.Index, p.Start, p.End, p.Size = 1, uint64(mib/sector), uint64((mib+length)/sector-1), uint64(length)
	return &gpt.Table{
		LogicalSectorSize:  int(sector),
		PhysicalSectorSize: int(sector),
		ProtectiveMBR:      true,
		GUID:               uuid.NewString(),
		Partitions:         []*gpt.Partition{&p},
	}
}

// WriteInstallerTable makes f a disk with only an EFI system partition, at [Offset] of [ESP], of a whole number of MiB.
func WriteInstallerTable(f *os.File, partitionSize int64) error {
	size := partitionSize + 2*mib
	if err := f.Truncate(size); err != nil {
		return err
	}
	return write(
		f,
		oneTable(
			size,
			512,
			gpt.Partition{Name: InstallerImageLabel, Type: gpt.EFISystemPartition, GUID: uuid.NewString()},
		),
		size,
	)
}
