package disk

import (
	"errors"
	"io"
	"os"
	"strings"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"github.com/google/uuid"
)

// Further is the number of the one partition of a further disk.
const Further = 1

func isFurther(table *gpt.Table) bool {
	return len(table.Partitions) == 1 && strings.EqualFold(string(table.Partitions[0].Type), furtherType)
}

// A Claim says whose a further disk is. It is in the partition's GUID and name.
type Claim struct {
	GUID uuid.UUID
	Name string
}

// Claimed returns the claim on a further disk, or the zero claim for any other.
func (d *Disk) Claimed() (c Claim) {
	_ = d.Open(os.O_RDONLY, func(f *os.File, sector int64) error { // an unreadable disk is nobody's
		table, err := gpt.Read(f, int(sector), int(sector))
		if err == nil && isFurther(table) {
			c.Name = table.Partitions[0].Name
			c.GUID, err = uuid.Parse(table.Partitions[0].GUID)
		}
		return err
	})
	return c
}

// Take makes d a further disk, whatever it holds. The kernel refuses one that is in use.
func (d *Disk) Take(c Claim) error {
	return d.Open(os.O_RDWR|os.O_EXCL, func(f *os.File, sector int64) error {
		size, err := f.Seek(0, io.SeekEnd)
		if err := errors.Join(err, Clear(f)); err != nil {
			return err
		}
		return write(f, oneTable(size, sector, gpt.Partition{Name: c.Name, Type: furtherType, GUID: c.GUID.String(), Attributes: unformatted}), size)
	})
}

// Reread mends the table of a further disk, and has the kernel read it.
func (d *Disk) Reread() error {
	return d.Open(os.O_RDWR, func(f *os.File, sector int64) error {
		table, err := readKnown(f, sector)
		if err == nil && table.RecoveredFromBackup {
			err = rewrite(f, table)
		}
		if err != nil {
			return err
		}
		return reread(f)
	})
}
