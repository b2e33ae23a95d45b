package disk

import "os"

// RenumberConfigDrive makes way for the state partition on a disk to which Ironic has added a config drive. Call it
// before any partition is in use. It leaves any other disk alone, also one that it cannot read.
func (d *Disk) RenumberConfigDrive() error {
	isInTheWay := false
	_ = d.Open(os.O_RDONLY, func(f *os.File, sector int64) error {
		table, err := readTable(f, sector)
		isInTheWay = err == nil && renumberConfigDrive(table, sector)
		return err
	})
	if !isInTheWay {
		return nil
	}
	return d.Open(os.O_RDWR, func(f *os.File, sector int64) error {
		table, err := readOurs(f, sector)
		if err != nil {
			return err
		}
		renumberConfigDrive(table, sector)
		if err := rewrite(f, table); err != nil {
			return err
		}
		return reread(f)
	})
}
