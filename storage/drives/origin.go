package drives

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/storage/attached"
)

// An origin says how a block device has come to the machine.
type origin int

const (
	// machine is for a drive that is built in or plugged in, also by a hypervisor.
	machine origin = iota
	// san is for Fibre Channel, which carries both a machine's own disks and pods' volumes.
	san
	// forPods is for a device that a program has attached or made, or that a pod uses.
	forPods
)

// These match the path of a device in sysfs.
var (
	// madeBySoftware is for loop, nbd, device-mapper, RAID and ublk; Ceph; SCSI targets in the kernel; and iSCSI.
	madeBySoftware = regexp.MustCompile(`/devices/(virtual|rbd|tcm_loop_\d+|pseudo_\d+)/|/host\d+/session\d+/`)
	fibreChannel   = regexp.MustCompile(`/host\d+/rport-`)
)

// originOf takes the directory of a whole disk in sysfs, and the numbers of the devices that pods use.
func originOf(dir string, ofPods map[string]bool) origin {
	path, err := filepath.EvalSymlinks(dir)
	switch {
	case err != nil, isUsedBy(dir, ofPods):
		return forPods
	case strings.HasPrefix(filepath.Base(dir), "nvme"):
		return nvmeOrigin(dir)
	case madeBySoftware.MatchString(path):
		return forPods
	case fibreChannel.MatchString(path):
		return san
	}
	return machine
}

// nvmeOrigin asks the controllers, since a namespace that can have several is listed as virtual wherever it is.
func nvmeOrigin(dir string) origin {
	controllers, _ := filepath.Glob(filepath.Join(dir, "device", "nvme*")) // the pattern is valid
	var transports []string
	for _, controller := range append(controllers, filepath.Join(dir, "device")) {
		transports = append(transports, Attribute(controller, "transport"))
	}
	switch {
	case slices.Contains(transports, "pcie"):
		return machine
	case slices.Contains(transports, "fc"):
		return san
	}
	return forPods
}

// isUsedBy reports whether one of the devices is the disk, a partition of it, or a mapping that is built on either.
func isUsedBy(dir string, devices map[string]bool) bool {
	if devices[Attribute(dir, "dev")] {
		return true
	}
	holders, _ := filepath.Glob(filepath.Join(dir, "holders", "*")) // the pattern is valid
	return slices.ContainsFunc(append(holders, partitionsOf(dir)...), func(above string) bool {
		return isUsedBy(above, devices)
	})
}

func partitionsOf(dir string) (partitions []string) {
	files, _ := filepath.Glob(filepath.Join(dir, filepath.Base(dir)+"*", "partition")) // the pattern is valid
	for _, file := range files {
		partitions = append(partitions, filepath.Dir(file))
	}
	return partitions
}

// OwnDevices returns the device files of the machine's own drives and of their partitions, read-only and optical ones
// included. It leaves out whatever may be a pod's volume.
func OwnDevices() []string { return ownDevicesIn("/sys/block", attached.Devices()) }

func ownDevicesIn(block string, ofPods map[string]bool) (files []string) {
	dirs, _ := filepath.Glob(filepath.Join(block, "*")) // the pattern is valid
	for _, dir := range dirs {
		if originOf(dir, ofPods) != machine {
			continue
		}
		for _, device := range append(partitionsOf(dir), dir) {
			files = append(files, "/dev/"+filepath.Base(device))
		}
	}
	return files
}
