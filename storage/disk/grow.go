package disk

import (
	"fmt"
	"io"

	"github.com/diskfs/go-diskfs/partition/gpt"
)

// grow has the last partition of a system disk or a further disk take up what the disk has gained. The table's second
// copy is written first, so a power cut leaves the old table or the new, and the next boot goes on from there.
func grow(f Device, table *gpt.Table, sector int64) error {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	own, _ := splitConfigDrive(table)
	last := own[len(own)-1]
	end, wanted := int64(last.End+1)*sector, roomIn(table, size, sector)/mib*mib-mib
	if end > size {
		const format = "the disk has shrunk to %d MiB, and its partitions need %d MiB; give it its size back"
		return fmt.Errorf(format, size/mib, end/mib+1)
	}
	if end >= wanted {
		return nil
	}
	last.End = uint64(wanted/sector - 1)
	last.Size = uint64(wanted - int64(last.Start)*sector)
	return rewrite(f, table)
}
