package uplink

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// OwnMAC returns a NIC's permanent hardware address. A bond may have replaced the one that it uses.
func OwnMAC(link netlink.Link) string {
	attrs := link.Attrs()
	if member, ok := attrs.Slave.(*netlink.BondSlave); ok {
		return member.PermHardwareAddr.String()
	}
	if len(attrs.PermHWAddr) > 0 {
		return attrs.PermHWAddr.String()
	}
	return attrs.HardwareAddr.String()
}

// busPattern matches the address of a PCI function, or of a USB interface.
var busPattern = regexp.MustCompile(`^([0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]|\d+-[\d.]+:[\d.]+)$`)

// BusPath returns the PCI or USB address of a NIC, or "".
func BusPath(link netlink.Link) string { return busAddressIn(deviceOf("/sys", link.Attrs().Name)) }

// deviceOf returns the directory of a link's device, or "" for a virtual link.
func deviceOf(sysfs, name string) string {
	device, _ := filepath.EvalSymlinks(filepath.Join(sysfs, "class/net", name, "device"))
	return device
}

// busAddressIn returns the last bus address in a device's path in sysfs. Earlier ones are those of bridges.
func busAddressIn(device string) string {
	for _, part := range slices.Backward(strings.Split(device, "/")) {
		if busPattern.MatchString(part) {
			return part
		}
	}
	return ""
}

// Driver returns the name of a link's driver, as ethtool shows it, or "".
func Driver(link netlink.Link) string {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	info, err := unix.IoctlGetEthtoolDrvinfo(fd, link.Attrs().Name)
	if err != nil {
		return ""
	}
	return unix.ByteSliceToString(info.Driver[:])
}
