package disk

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"github.com/google/uuid"
)

// Partition numbers.
const (
	ESP = iota + 1
	SlotA
	SlotB
	State
	Data
)

// Sizes, in bytes.
const (
	mib       = 1 << 20
	ESPSize   = 512 * mib
	SlotSize  = 1024 * mib
	stateSize = 8192 * mib
	minData   = 2048 * mib
	// ImageSize leaves a MiB at each end for the two copies of the table.
	ImageSize = mib + ESPSize + 2*SlotSize + mib
	// MinSize is the smallest disk that a node runs on.
	MinSize = ImageSize + stateSize + minData
)

// These are the partitions' type GUIDs.
const (
	slotType    = "6B65656C-736F-4E00-8000-000000000101"
	stateType   = "6B65656C-736F-4E00-8000-000000000102"
	dataType    = "6B65656C-736F-4E00-8000-000000000103"
	furtherType = "6B65656C-736F-4E00-8000-000000000104"
)

// unformatted is the attribute of a partition that has never been completely formatted.
const unformatted = 1 << 48

// imageSector is the sector size of disk images and installer images.
const imageSector = 512

// A partitionSpec describes one partition of the system disk.
type partitionSpec struct {
	name string
	kind gpt.Type
	size int64 // 0 for the rest of the disk
}

func systemPartitions() []partitionSpec {
	return []partitionSpec{
		{"keelson-esp", gpt.EFISystemPartition, ESPSize},
		{"keelson-slot-a", slotType, SlotSize},
		{"keelson-slot-b", slotType, SlotSize},
		{"keelson-state", stateType, stateSize},
		{"keelson-data", dataType, 0},
	}
}

// Offset returns where a partition starts, in bytes.
func Offset(number int) int64 {
	offset := int64(mib)
	for _, p := range systemPartitions()[:number-1] {
		offset += p.size
	}
	return offset
}

// newTable lays out the first count partitions on a disk of the given size.
func newTable(count int, size, sector int64, guid func(name string) uuid.UUID) *gpt.Table {
	table := &gpt.Table{
		LogicalSectorSize:  int(sector),
		PhysicalSectorSize: int(sector),
		ProtectiveMBR:      true,
		GUID:               guid("disk").String(),
	}
	for i, p := range systemPartitions()[:count] {
		number, attributes := i+1, uint64(0)
		if number == Data {
			p.size = size/mib*mib - mib - Offset(Data)
		}
		if number >= State {
			attributes = unformatted
		}
		table.Partitions = append(table.Partitions, &gpt.Partition{
			Index:      number,
			Name:       p.name,
			Type:       p.kind,
			GUID:       guid(p.name).String(),
			Attributes: attributes,
			Start:      uint64(Offset(number) / sector),
			End:        uint64((Offset(number)+p.size)/sector - 1),
			Size:       uint64(p.size),
		})
	}
	return table
}

func randomGUID(string) uuid.UUID { return uuid.New() }

// WriteImageTable writes the table of an image. Its GUIDs are derived from seed, so that builds are reproducible.
func WriteImageTable(f Device, seed []byte) error { return WriteImageTableFor(f, ImageSize, seed) }

// WriteImageTableFor is [WriteImageTable] for an image with room to spare. The table's second copy is at its end.
func WriteImageTableFor(f Device, size int64, seed []byte) error {
	space := uuid.NewSHA1(uuid.Nil, seed)
	guid := func(name string) uuid.UUID { return uuid.NewSHA1(space, []byte(name)) }
	return writeFirstTable(f, newTable(SlotB, size, imageSector, guid), size)
}

// IsUnusedImage reports whether f has an image's table, to which no first boot has added state and data.
func IsUnusedImage(f Device) bool {
	table, err := readTable(f, imageSector)
	return err == nil && isOurs(table, imageSector) && len(table.Partitions) == SlotB
}

// CheckImage returns an error unless f is a Keelson disk image, with none of it missing.
func CheckImage(f *os.File) error {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if size < ImageSize {
		return fmt.Errorf("it has %d bytes, and an image has %d", size, ImageSize)
	}
	_, err = readOurs(f, imageSector)
	return err
}

// complete adds the state and data partitions unless they are there, and
// returns the table that is on the disk.
func complete(f *os.File, sector int64) (*gpt.Table, error) {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	table, err := readOurs(f, sector)
	if err != nil {
		return nil, err
	}
	own, drive := splitConfigDrive(table)
	room := roomIn(table, size, sector)
	switch {
	case len(own) == Data && table.RecoveredFromBackup:
		return table, rewrite(f, table)
	case len(own) == Data:
		return table, nil
	case room < MinSize:
		return nil, fmt.Errorf("the disk has %d MiB, and Keelson needs at least %d MiB", room/mib, MinSize/mib)
	}
	table = newTable(Data, room, sector, randomGUID)
	if drive != nil {
		drive.Index = configDrive
		table.Partitions = append(table.Partitions, drive)
	}
	return table, table.Write(f, size)
}

// rewrite writes both copies of a table, the second at the disk's present end.
func rewrite(f Device, old *gpt.Table) error {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	table := gpt.Table{
		Partitions:         old.Partitions,
		GUID:               old.GUID,
		ProtectiveMBR:      true,
		LogicalSectorSize:  old.LogicalSectorSize,
		PhysicalSectorSize: old.PhysicalSectorSize,
	}
	return table.Write(f, size)
}

// readTable returns any GPT, from its second copy if the first is damaged.
func readTable(f Device, sector int64) (*gpt.Table, error) {
	return gpt.Read(f, int(sector), int(sector))
}

// readOurs returns the table of a system disk or an image, and refuses any other.
func readOurs(f *os.File, sector int64) (*gpt.Table, error) {
	table, err := readTable(f, sector)
	if err != nil {
		return nil, fmt.Errorf("read the partition table: %w", err)
	}
	if !isOurs(table, sector) {
		return nil, errors.New("the partitions are not those of this release of Keelson; nothing was changed")
	}
	return table, nil
}

// isOurs reports whether a table has exactly an image's three partitions, or a system disk's five, beside any
// config drive.
func isOurs(table *gpt.Table, sector int64) bool {
	own, _ := splitConfigDrive(table)
	if n := len(own); n != SlotB && n != Data {
		return false
	}
	for i, p := range own {
		number := i + 1
		hasType := strings.EqualFold(string(p.Type), string(systemPartitions()[i].kind))
		if p.Index != number || !hasType || int64(p.Start)*sector != Offset(number) {
			return false
		}
	}
	return true
}
