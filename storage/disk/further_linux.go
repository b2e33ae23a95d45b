package disk

import "os"

// Wipe makes d blank, whatever it holds. The kernel refuses one that is in use.
func (d *Disk) Wipe() error {
	return d.Open(os.O_RDWR|os.O_EXCL, func(f *os.File, _ int64) error {
		if err := Clear(f); err != nil {
			return err
		}
		return reread(f)
	})
}

// Reread repairs the table of a further disk from its second copy if need be, has its partition grow with the disk,
// and has the kernel read it.
func (d *Disk) Reread() error {
	return d.Open(os.O_RDWR, func(f *os.File, sector int64) error {
		table, err := readKnown(f, sector)
		if err != nil {
			return err
		}
		if table.RecoveredFromBackup {
			if err := rewrite(f, table); err != nil {
				return err
			}
		}
		if err := grow(f, table, sector); err != nil {
			return err
		}
		return reread(f)
	})
}
