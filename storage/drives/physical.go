package drives

import (
	"path/filepath"
	"strconv"
	"strings"
)

// Physical returns the directories in sysfs of the disks that are built in or plugged in, whatever they are used for.
// Unlike [List], it has those that pods use, and those that have become read-only.
//
// It does not wait for a disk that hangs. [Describe] can, since virtio's driver asks the disk for its serial number.
func Physical() []string { return physicalIn("/sys/block") }

func physicalIn(block string) (dirs []string) {
	devices, _ := filepath.Glob(filepath.Join(block, "*", "device")) // a virtual disk has no device
	for _, device := range devices {
		dir := filepath.Dir(device)
		sectors, _ := strconv.ParseInt(Attribute(dir, "size"), 10, 64)
		isOptical := strings.HasPrefix(filepath.Base(dir), "sr")
		if originOf(dir, nil) == machine && 512*sectors >= minSize && Attribute(dir, "hidden") != "1" && !isOptical {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}
