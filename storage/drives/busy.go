package drives

import (
	"os"
	"path/filepath"
	"slices"
)

// Busy names the controllers and disks that the kernel is still bringing up, and that may so add to [List].
// sys is where sysfs is mounted. The kernel gives up on one that never answers, which ends its place here.
func Busy(sys string) (names []string) {
	each := func(class string, busy func(dir string) bool) {
		dirs, _ := filepath.Glob(filepath.Join(sys, "class", class, "*")) // the pattern is well formed
		for _, dir := range dirs {
			if busy(dir) {
				names = append(names, class+" "+filepath.Base(dir))
			}
		}
	}
	each("nvme", func(dir string) bool {
		return slices.Contains([]string{"new", "connecting", "resetting"}, Attribute(dir, "state"))
	})
	// SATA ports are SCSI hosts too, and are in recovery for as long as they wait for a link or a disk.
	each("scsi_host", func(dir string) bool {
		return slices.Contains([]string{"created", "recovery"}, Attribute(dir, "state"))
	})
	// The disk driver lists a disk here before it has it spin up, and gives it a block device afterwards.
	each("scsi_disk", func(dir string) bool {
		_, err := os.Stat(filepath.Join(dir, "device", "block"))
		return err != nil
	})
	return names
}
