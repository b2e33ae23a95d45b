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

const (
	slotType    = "6B65656C-736F-4E00-8000-000000000101"
	stateType   = "6B65656C-736F-4E00-8000-000000000102"
	dataType    = "6B65656C-736F-4E00-8000-000000000103"
	furtherType = "6B65656C-736F-4E00-8000-000000000104"
	unformatted = 1 << 48
)

type part struct {
	name string
	kind gpt.Type
	size int64
}

func parts() []part {
	return []part{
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
	for _, p := range parts()[:number-1] {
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
	for i, p := range parts()[:count] {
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
			Start: uint64(
				Offset(number) / sector,
			),
			End:  uint64((Offset(number)+p.size)/sector - 1),
			Size: uint64(p.size),
		})
	}
	return table
}

// WriteImageTable writes the table of an image, with GUIDs derived from seed.
func WriteImageTable(f *os.File, seed []byte) error {
	space := uuid.NewSHA1(uuid.Nil, seed)
	return write(
		f,
		newTable(SlotB, ImageSize, 512, func(name string) uuid.UUID { return uuid.NewSHA1(space, []byte(name)) }),
		ImageSize,
	)
}

// CheckImage reports whether f is an image, with none of it missing.
func CheckImage(f *os.File) error {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if size < ImageSize {
		return fmt.Errorf("it has %d bytes, and an image has %d", size, ImageSize)
	}
	_, err = readOurs(f, 512)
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
	switch {
	case err != nil:
		return nil, err
	case len(table.Partitions) == Data && table.RecoveredFromBackup:
		return table, rewrite(f, table)
	case len(table.Partitions) == Data:
		return table, nil
	case size < MinSize:
		return nil, fmt.Errorf("the disk has %d MiB, and Keelson needs at least %d MiB", size/mib, MinSize/mib)
	}
	table = newTable(Data, size, sector, func(string) uuid.UUID { return uuid.New() })
	return table, table.Write(f, size)
}

// rewrite writes both copies of a table, the second at the disk's present end.
func rewrite(f Device, old *gpt.Table) error {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	table := gpt.Table{Partitions: old.Partitions, GUID: old.GUID, ProtectiveMBR: true,
		LogicalSectorSize: old.LogicalSectorSize, PhysicalSectorSize: old.PhysicalSectorSize}
	return table.Write(f, size)
}

func readOurs(f *os.File, sector int64) (*gpt.Table, error) {
	table, err := gpt.Read(f, int(sector), int(sector))
	if err != nil {
		return nil, fmt.Errorf("read the partition table: %w", err)
	}
	if !isOurs(table, sector) {
		return nil, errors.New("the partitions are not those of this release of Keelson; nothing was changed")
	}
	return table, nil
}

func isOurs(table *gpt.Table, sector int64) bool {
	if n := len(table.Partitions); n != SlotB && n != Data {
		return false
	}
	for i, p := range table.Partitions {
		if p.Index != i+1 || !strings.EqualFold(string(p.Type), string(parts()[i].kind)) ||
			int64(p.Start)*sector != Offset(i+1) {
			return false
		}
	}
	return true
}
