package uplink

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/api/config"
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
func BusPath(link netlink.Link) string {
	device, _ := filepath.EvalSymlinks("/sys/class/net/" + link.Attrs().Name + "/device") // a virtual link has none
	return busAddressIn(device)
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

func nicMatches(nic netlink.Link, match config.Card) bool {
	if match.MAC != "" && match.MAC != OwnMAC(nic) {
		return false
	}
	return match.BusPath == "" || match.BusPath == BusPath(nic)
}
