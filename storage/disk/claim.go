package disk

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"github.com/google/uuid"
)

// Content is what a disk holds, as far as taking it for Keelson goes.
type Content int

// The kinds of content.
const (
	// Blank has nothing in its first and last MiB, where partition tables, filesystems and RAID sets announce themselves.
	Blank Content = iota
	Foreign
	// System has Keelson's partitions.
	System
	// Medium is one that installs Keelson.
	Medium
)

func (c Content) String() string {
	return [...]string{"blank", "holds data", "holds Keelson", "a Keelson medium"}[c]
}

// MediumLabel names a medium's partition, or its ISO 9660 volume.
const MediumLabel = "KEELSON_MEDIUM"

// headerSize covers a LUKS header with its key slots.
const headerSize = 8 * mib

// Examine returns what a disk holds.
func Examine(f *os.File, sector int64) (Content, error) {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return Foreign, err
	}
	head, tail := make([]byte, mib), make([]byte, mib)
	_, err1 := f.ReadAt(head, 0)
	_, err2 := f.ReadAt(tail, size-mib)
	if err := errors.Join(err1, err2); err != nil {
		return Foreign, err
	}
	const isoLabelAt = 16*2048 + 40
	table, err := gpt.Read(f, int(sector), int(sector))
	whole := err == nil && !table.RecoveredFromBackup
	switch {
	case isZero(head) && isZero(tail), !whole && cutShort(f, head):
		return Blank, nil
	case bytes.HasPrefix(head[isoLabelAt:], []byte(MediumLabel)), err == nil && len(table.Partitions) == 1 && table.Partitions[0].Name == MediumLabel:
		return Medium, nil
	case err == nil && isOurs(table, sector):
		return System, nil
	}
	return Foreign, nil
}

func isZero(data []byte) bool { return !slices.ContainsFunc(data, func(b byte) bool { return b != 0 }) }

// cutShort recognises a disk that lost its power while Keelson wrote its first table: the table is not whole, and no volume was ever made.
func cutShort(f *os.File, head []byte) bool {
	const typeAt, protective = 450, 0xee
	for _, offset := range []int64{Offset(State), mib} {
		magic := make([]byte, 4)
		if _, _ = f.ReadAt(magic, offset); string(magic) == "LUKS" { // a small disk ends before that
			return false
		}
	}
	return bytes.HasPrefix(head, biosProgram()) && (head[typeAt] == 0 || head[typeAt] == protective) && isZero(head[64<<10:])
}

// Clear makes a disk blank, and destroys the keys of any volumes that Keelson made on it.
func Clear(f *os.File) error {
	size, err := f.Seek(0, io.SeekEnd)
	// The tail goes first: firmware would restore the table from there.
	for _, offset := range []int64{size - headerSize, 0, mib, Offset(State), Offset(Data)} {
		if err == nil && offset >= 0 && offset+headerSize <= size {
			err = erase(f, offset)
		}
	}
	return err
}

func erase(f *os.File, offset int64) error {
	_, err := f.WriteAt(make([]byte, headerSize), offset)
	return errors.Join(err, f.Sync())
}

// write gives a blank disk its first table.
func write(f *os.File, table *gpt.Table, size int64) error {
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
	return &gpt.Table{LogicalSectorSize: int(sector), PhysicalSectorSize: int(sector), ProtectiveMBR: true, GUID: uuid.NewString(), Partitions: []*gpt.Partition{&p}}
}

// WriteMediumTable makes f a disk with only an EFI system partition, at [Offset] of [ESP], of a whole number of MiB.
func WriteMediumTable(f *os.File, partitionSize int64) error {
	size := partitionSize + 2*mib
	if err := f.Truncate(size); err != nil {
		return err
	}
	return write(f, oneTable(size, 512, gpt.Partition{Name: MediumLabel, Type: gpt.EFISystemPartition, GUID: uuid.NewString()}), size)
}
