package volumes

import "path/filepath"

// measure returns what each of a disk's volumes holds.
func (f *directories) measure(d disk, names []string) ([]space, error) {
	held := make([]space, len(names))
	for i, name := range names {
		usage, err := f.disks.measure(filepath.Join(d.dir, name))
		if err != nil {
			return nil, err
		}
		held[i] = space{usage.Bytes, usage.Inodes}
	}
	return held, nil
}

// giveWay returns how many of a disk's kept volumes, from the first, must go for it to have the least free space.
// They stay if all together hold under a thousandth of what has run short, since their loss would help nobody.
func giveWay(d disk, least space, held []space) (count int) {
	short := space{least.bytes - d.free.bytes, least.inodes - d.free.inodes}
	var all space
	for _, one := range held {
		all = space{all.bytes + one.bytes, all.inodes + one.inodes}
	}
	if all.bytes < d.total.bytes/1000 {
		short.bytes = 0
	}
	if all.inodes < d.total.inodes/1000 {
		short.inodes = 0
	}
	for count < len(held) && (short.bytes > 0 || short.inodes > 0) {
		short = space{short.bytes - held[count].bytes, short.inodes - held[count].inodes}
		count++
	}
	return count
}
