package disk

import (
	"errors"
	"io"
	"io/fs"
	"strings"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"github.com/google/uuid"
)

// Member is the number of the partition that holds a half's part of the mirror. [ESP] is its only other partition.
const Member = 2

const memberType = "6B65656C-736F-4E00-8000-000000000105"

// These places and sizes on a half are in bytes.
const (
	// MemberOffset is where the partition [Member] starts. Its first MiB is the kernel's.
	MemberOffset = mib + ESPSize
	// ArrayOffset is where the mirror's content starts, which is that of a plain system disk.
	ArrayOffset = MemberOffset + mib
	// HalfOverhead is how much larger than that content a half is, with the second copy of its table.
	HalfOverhead = ArrayOffset + mib
)

// ErrNotHalf is the error for a disk whose table is not that of a half of a mirror.
var ErrNotHalf = errors.New("it is not a half of a mirror")

func isHalf(table *gpt.Table, sector int64) bool {
	if len(table.Partitions) != Member {
		return false
	}
	boot, member := table.Partitions[ESP-1], table.Partitions[Member-1]
	return boot.Index == ESP && boot.Type == gpt.EFISystemPartition && int64(boot.Start)*sector == Offset(ESP) &&
		member.Index == Member && strings.EqualFold(string(member.Type), memberType) &&
		int64(member.Start)*sector == MemberOffset
}

// WriteHalfTable gives a blank disk the table of a half, for a mirror whose content has that size.
func WriteHalfTable(f Device, sector, arraySize int64) error {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	table := newTable(ESP, size, sector, randomGUID)
	table.Partitions = append(table.Partitions, &gpt.Partition{
		Index: Member,
		Name:  "keelson-mirror",
		Type:  memberType,
		GUID:  uuid.NewString(),
		Start: uint64(MemberOffset / sector),
		End:   uint64((ArrayOffset+arraySize)/sector - 1),
		Size:  uint64(ArrayOffset - MemberOffset + arraySize),
	})
	return writeFirstTable(f, table, size)
}

// ReadHalfTable returns a half's EFI system partition, and the size of its mirror's content.
func ReadHalfTable(f Device, sector int64) (boot *gpt.Partition, arraySize int64, err error) {
	watched := &Watched{Device: f}
	table, damage := readTable(watched, sector)
	switch {
	case damage != nil && watched.Err != nil:
		return nil, 0, watched.Err
	case damage != nil || !isHalf(table, sector):
		return nil, 0, ErrNotHalf
	}
	return table.Partitions[ESP-1], int64(table.Partitions[Member-1].End+1)*sector - ArrayOffset, nil
}

// Array returns the content of a mirror that the kernel does not run. It reads from the first half, and writes to all.
func Array(size int64, halves ...Device) Device {
	return &array{SectionReader: io.NewSectionReader(halves[0], ArrayOffset, size), halves: halves}
}

type array struct {
	*io.SectionReader
	halves []Device
}

func (a *array) WriteAt(data []byte, offset int64) (int, error) {
	if offset < 0 || offset+int64(len(data)) > a.Size() {
		return 0, errors.New("a write reaches beyond the mirror's end")
	}
	for _, half := range a.halves {
		if n, err := half.WriteAt(data, ArrayOffset+offset); err != nil {
			return n, err
		}
	}
	return len(data), nil
}

func (a *array) Sync() error {
	for _, half := range a.halves {
		if err := half.Sync(); err != nil {
			return err
		}
	}
	return nil
}

func (a *array) Stat() (fs.FileInfo, error) { return a.halves[0].Stat() }

// Close leaves the halves open.
func (a *array) Close() error { return nil }
