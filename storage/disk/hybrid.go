package disk

import (
	"io"
	"os"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"github.com/google/uuid"
)

// WriteHybridTable makes a CD's image a disk as well, whose EFI system partition is the range that is given in bytes.
// The table takes 17 KiB at each end of f. ISO 9660 leaves the first 32 KiB free for that; the caller pads the end.
func WriteHybridTable(f *os.File, offset, length int64) error {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	return writeFirstTable(f, &gpt.Table{
		LogicalSectorSize:  imageSector,
		PhysicalSectorSize: imageSector,
		ProtectiveMBR:      true,
		GUID:               uuid.NewString(),
		Partitions: []*gpt.Partition{{
			Index: ESP,
			Name:  InstallerImageLabel,
			Type:  gpt.EFISystemPartition,
			GUID:  uuid.NewString(),
			Start: uint64(offset / imageSector),
			End:   uint64((offset+length)/imageSector - 1),
			Size:  uint64(length),
		}},
	}, size)
}
