package disk

import (
	"os"
	"path/filepath"
)

// Drives returns the device files of the physical disks that d is on: those in use for a mirror, or else its own.
func (d *Disk) Drives() []string {
	members, _ := filepath.Glob(filepath.Join("/sys/block", filepath.Base(d.Path), "slaves", "*")) // it is valid
	if len(members) == 0 {
		return []string{d.Path}
	}
	var drives []string
	for _, member := range members {
		if partition, err := filepath.EvalSymlinks(member); err == nil { // else it was pulled out
			drives = append(drives, "/dev/"+filepath.Base(filepath.Dir(partition)))
		}
	}
	return drives
}

// Rescan has the kernel read whatever partition table d has.
func (d *Disk) Rescan() error {
	return d.Open(os.O_RDONLY, func(f *os.File, _ int64) error { return reread(f) })
}
