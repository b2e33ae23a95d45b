package uplink

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A server's management controller (BMC) shows itself to the server as a USB NIC. That NIC always has a carrier, and
// often a DHCP server, which gives every server of that make the same address. Its class and its driver are those of
// real USB adapters too, so it is known by its IDs.

// knownBMCs are the USB IDs of BMCs' NICs, for servers whose firmware does not name them.
func knownBMCs() []string {
	return []string{
		"03f0:2927", // HPE's iLO
		"046b:ffb0", // AMI's MegaRAC, on the boards of many makers
		"04b3:4010", // IBM's IMM and Lenovo's XClarity Controller
		"0b1f:03ee", // Insyde's, on Supermicro's boards
		"413c:a102", // Dell's iDRAC
	}
}

// isBMC takes the directory of a NIC's device in sysfs, which for a USB NIC is one interface of a USB device.
func isBMC(sysfs, device string) bool {
	if device == "" {
		return false
	}
	usb := filepath.Dir(device)
	vendor := attribute(usb, "idVendor")
	if vendor == "" {
		return false
	}
	id := vendor + ":" + attribute(usb, "idProduct")
	// Linux on a BMC, as in OpenBMC, may keep a gadget's generic IDs. It names the USB controller of its chip.
	return slices.Contains(knownBMCs(), id) || slices.Contains(declaredBMCs(sysfs), id) ||
		strings.HasSuffix(attribute(usb, "manufacturer"), " with aspeed_vhub")
}

// declaredBMCs returns the USB IDs in the firmware's SMBIOS records of type 42, Management Controller Host Interface.
func declaredBMCs(sysfs string) (ids []string) {
	records, _ := filepath.Glob(filepath.Join(sysfs, "firmware/dmi/entries/42-*/raw")) // the pattern is valid
	for _, file := range records {
		record, _ := os.ReadFile(file) // one that cannot be read names no device
		if id, ok := hostInterfaceID(record); ok {
			ids = append(ids, id)
		}
	}
	return ids
}

// hostInterfaceID reads such a record, as Redfish's Host Interface Specification (DSP0270) lays it out: a header of 4
// bytes, the type of interface, the length of its data, and that data, which begins with the type of device.
func hostInterfaceID(record []byte) (id string, ok bool) {
	const networkInterface, usbDevice, usbDeviceV2 = 0x40, 2, 4
	if len(record) < 7 || record[4] != networkInterface {
		return "", false
	}
	data := record[6:min(len(record), 6+int(record[5]))]
	switch {
	case len(data) >= 5 && data[0] == usbDevice:
		data = data[1:]
	case len(data) >= 6 && data[0] == usbDeviceV2: // this one has a length before the IDs
		data = data[2:]
	default:
		return "", false
	}
	return fmt.Sprintf("%04x:%04x", binary.LittleEndian.Uint16(data), binary.LittleEndian.Uint16(data[2:])), true
}
