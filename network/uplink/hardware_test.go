package uplink

import (
	"net"
	"testing"

	"github.com/vishvananda/netlink"
)

func TestAnUnusedNICThatCannotBeSetUpIsOnlyAWarning(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	plugIn(t, "wire", 9, serveDHCP)
	wire := linkNamed(t, "wire")
	must(t, netlink.LinkSetUp(wire))
	// The kernel does not bring up a macvlan that has the address of the link below it.
	for name, n := range map[string]byte{"eth0": 0, "eth1": 9} {
		nic := &netlink.Macvlan{LinkAttrs: netlink.NewLinkAttrs(), Mode: netlink.MACVLAN_MODE_BRIDGE}
		nic.Name, nic.ParentIndex, nic.HardwareAddr = name, wire.Attrs().Index, net.HardwareAddr{2, 0, 0, 0, 0, n}
		must(t, netlink.LinkAdd(nic))
	}
	m := newMachine(t)
	m.start("macvlan", "")
	m.await("running : 192.0.2.9/24 | UnusedNICFailed: eth1: address already in use")

	m.apply("interfaces: [{match: {name: eth1}, dhcp: false}]")
	m.await("running : 192.0.2.9/24")

	// One that is asked for must still undo the change that asks for it.
	m.apply("interfaces: [{match: {name: eth1}}]")
	m.await("degraded NetworkSetupFailed: eth1: address already in use")

	// No event of a NIC says that the fault has passed.
	must(t, netlink.LinkSetHardwareAddr(wire, net.HardwareAddr{2, 0, 0, 0, 0, 8}))
	awaitText(t, func() string { return (linkNamed(t, "eth1").Attrs().Flags & net.FlagUp).String() }, "up")
}

func TestANICWithNoDriverIsNamed(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	m := newMachine(t)
	const pci = "bus/pci/devices/0000:"
	m.write(pci+"02:00.0", "class=0x020000", "vendor=0x10ec", "device=0x8127")
	m.write(pci+"03:00.0", "class=0x020000", "vendor=0x8086", "device=0x1572", "driver=")
	m.write(pci+"03:02.0", "class=0x020000", "vendor=0x8086", "device=0x154c", "physfn=")
	m.write(pci+"00:02.0", "class=0x030000", "vendor=0x8086", "device=0x46d1")
	m.start("veth", "")
	const card = "the Ethernet controller at 0000:02:00.0 (PCI ID 10ec:8127) has no driver that works"
	m.await("starting NICHasNoDriver: " + card)

	m.write(pci+"04:00.0", "class=0x028000", "vendor=0x8086", "device=0x2725") // Wi-Fi
	plugIn(t, "eth0", 0, serveDHCP)
	m.await("running : 192.0.2.9/24 | NICHasNoDriver: " + card)

	m.apply(`interfaces: [{match: {busPath: "0000:02:00.0"}}]`)
	m.await("degraded NICNotFound: no NIC matches 0000:02:00.0; " + card + " | NICHasNoDriver: " + card)

	m.apply(`interfaces: [{match: {busPath: "0000:02:00.0"}, dhcp: false}]`)
	m.await("running : 192.0.2.9/24")
}

func TestABMCsNICNeverGivesTheNodeItsAddress(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	m := newMachine(t)
	m.usb("usb0", "idVendor=03f0", "idProduct=2927")
	plugIn(t, "usb0", 1, serveDHCP)
	m.start("veth", "")
	const why = "starting NoLink: no NIC for the LAN was found; usb0 leads only to this machine's BMC"
	m.await(why)
	if linkNamed(t, "usb0").Attrs().Flags&net.FlagUp != 0 {
		t.Error("it was brought up unasked")
	}

	// Named, it gets its address, for pods that talk to the BMC. That is all that it gets.
	const named = "{match: {name: usb0}}"
	m.apply("interfaces: [" + named + "]")
	awaitText(t, func() string { return describeLink(t, "usb0") }, "1500 192.0.2.9/24")
	m.await(why)

	plugIn(t, "eth0", 0, nil)
	m.apply("interfaces: [" + named + ", {match: {name: eth0}, addresses: [198.51.100.9/24]}]")
	m.await("running : 198.51.100.9/24")
	if state := m.leases.Load().Merged; state.Primary.String() != "198.51.100.9" || len(state.Nameservers) > 0 {
		t.Errorf("the state is %+v", state)
	}
}

func TestAUSBAdapterCanBeTheOnlyNIC(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	m := newMachine(t)
	m.usb("eth0", "idVendor=0bda", "idProduct=8153", "manufacturer=Realtek")
	m.write("firmware/dmi/entries/42-0", "raw=\x2a\x0c\x00\x00\x40\x05\x02\xf0\x03\x27\x29\x00\x00\x00")
	plugIn(t, "eth0", 0, serveDHCP)
	m.start("veth", "")
	m.await("running : 192.0.2.9/24")
}

func TestABMCIsKnownByTheFirmwaresRecordOrByItsGadget(t *testing.T) {
	const header, mac = "\x2a\x20\x00\x00", "\x02\x00\x00\x00\x00\x01"
	for name, c := range map[string]struct {
		record, manufacturer string
		want                 bool
	}{
		"a record":           {record: header + "\x40\x05\x02\x6b\x1d\x04\x01", want: true},
		"one of version 2":   {record: header + "\x40\x0d\x04\x0d\x6b\x1d\x04\x01\x00" + mac, want: true},
		"OpenBMC":            {manufacturer: "Linux 6.6.1 with aspeed_vhub", want: true},
		"a phone":            {manufacturer: "Linux 6.6.1 with dwc3-gadget"},
		"a record for PCI":   {record: header + "\x40\x09\x03\x6b\x1d\x04\x01\x00\x00\x00\x00"},
		"a record for KCS":   {record: header + "\x02\x05\x02\x6b\x1d\x04\x01"},
		"one with no data":   {record: header + "\x40\x00\x02\x6b\x1d\x04\x01"},
		"one that ends soon": {record: header + "\x40\xff\x02\x6b"},
	} {
		m := newMachine(t)
		m.usb("usb0", "idVendor=1d6b", "idProduct=0104", "manufacturer="+c.manufacturer)
		m.write("firmware/dmi/entries/42-0", "raw="+c.record)
		if got := isBMC(m.sysfs, deviceOf(m.sysfs, "usb0")); got != c.want {
			t.Errorf("%s: it is a BMC's: %t", name, got)
		}
	}
}
