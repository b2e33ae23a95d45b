package drives

import (
	"os"
	"path/filepath"
	"slices"
)

// Busy names the controllers and disks that the kernel is still bringing up, and that may yet add to [List].
// The argument is where sysfs is mounted. A device that never answers leaves this list once the kernel gives up on it.
func Busy(sys string) []string {
	return slices.Concat(
		busyIn(sys, "nvme", inState("new", "connecting", "resetting")),
		// SATA ports are SCSI hosts too, and are in recovery for as long as they wait for a link or a disk.
		busyIn(sys, "scsi_host", inState("created", "recovery")),
		// The disk driver lists a disk here before it spins it up, and gives it a block device afterwards.
		busyIn(sys, "scsi_disk", lacksBlockDevice),
	)
}

func busyIn(sys, class string, isBusy func(dir string) bool) []string {
	dirs, _ := filepath.Glob(filepath.Join(sys, "class", class, "*")) // the pattern is valid
	var names []string
	for _, dir := range dirs {
		if isBusy(dir) {
			names = append(names, class+" "+filepath.Base(dir))
		}
	}
	return names
}

func inState(states ...string) func(dir string) bool {
	return func(dir string) bool { return slices.Contains(states, Attribute(dir, "state")) }
}

func lacksBlockDevice(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "device", "block"))
	return err != nil
}
