package uplink

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/network/dhcp"
	"github.com/keelson-os/keelson/network/networktest"
)

func TestAnUnusedNICThatCannotBeSetUpIsOnlyAWarning(t *testing.T) {
	if !networktest.InOwnNetwork(t) {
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
	if !networktest.InOwnNetwork(t) {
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

func TestAUSBAdapterWithNoDriverIsNamedWhileThereIsNoOtherNIC(t *testing.T) {
	if !networktest.InOwnNetwork(t) {
		return
	}
	m := newMachine(t)
	const usb = "bus/usb/devices/"
	m.write(usb+"1-1", "idVendor=046d", "idProduct=0825", "product=Webcam")
	m.write(usb+"1-1/1-1:1.0", "bInterfaceClass=0e", "bInterfaceSubClass=01")
	m.write(usb+"1-2", "idVendor=03f0", "idProduct=2927") // a BMC's
	m.write(usb+"1-2/1-2:1.0", "bInterfaceClass=02", "bInterfaceSubClass=0d")
	m.start("veth", "")
	m.await("starting NoLink: no NIC for the LAN was found")

	m.write(usb+"2-1", "idVendor=0bda", "idProduct=8157", "product=USB 10/100/1G/2.5G/5G LAN")
	m.write(usb+"2-1/2-1:1.0", "bInterfaceClass=ff", "bInterfaceSubClass=ff")
	m.await("starting NICHasNoDriver: the USB network adapter at 2-1 (USB ID 0bda:8157) has no driver that works")

	plugIn(t, "eth0", 0, serveDHCP)
	m.await("running : 192.0.2.9/24")
}

func TestABondThatLacksOnlySomeMembersIsOnlyAWarning(t *testing.T) {
	plan := Plan{Network: networkOf(t, "bonds: [{name: bond0, members: [{name: eth1}, {name: eth0}]}]")}
	specs, err := plan.linkSpecs(nics(1))
	if got := describeSpecs(specs); err != nil || got != "bond0[eth0]" {
		t.Errorf("got %s and %v", got, err)
	}
	want := Warning{Code: reason.NICNotFound, Message: "bond0 lacks a member: no NIC matches eth1"}
	if got := (findings{machine: nics(1)}).warnings(plan); len(got) != 1 || got[0] != want {
		t.Errorf("the warnings are %v", got)
	}
	if _, err := plan.linkSpecs(nics(0)); reason.Of(err) != reason.NICNotFound {
		t.Errorf("with no member: %v", err)
	}
}

func TestTheFirstNICGivesTheAddressAlthoughItsLeaseComesSecond(t *testing.T) {
	if !networktest.InOwnNetwork(t) {
		return
	}
	m := newMachine(t)
	plugIn(t, "eth0", 0, serveDHCP)
	plugIn(t, "eth1", 1, nil)
	must(t, netlink.LinkSetUp(linkNamed(t, "eth0")))
	awaitText(t, func() string { return linkNamed(t, "eth0").Attrs().OperState.String() }, "up")
	m.memory = dhcp.NewMemory()
	m.start("veth", "interfaces: [{match: {name: eth1}, addresses: [198.51.100.9/24], gateway: 198.51.100.1}]")
	m.await("running : 198.51.100.9/24")
	m.memory.Restore(nil)
	awaitText(t, func() string {
		all, _ := m.graph.Statuses()
		address, _ := graph.Find(all, "address")
		return address.Detail
	}, "192.0.2.9")
}

func TestAReusedLeasesRoutesYieldUntilAServerConfirmsIt(t *testing.T) {
	if !networktest.InOwnNetwork(t) {
		return
	}
	apply := func(name, subnet string, isReused bool) {
		link := linkNamed(t, name)
		must(t, netlink.LinkSetUp(link))
		must(t, applyLease(link, lease{
			address:  netip.MustParsePrefix(subnet + ".9/24"),
			routes:   []route{{to: netip.MustParsePrefix("0.0.0.0/0"), via: netip.MustParseAddr(subnet + ".1")}},
			lifetime: time.Hour,
			isReused: isReused,
		}))
	}
	gateway := func() string {
		routes, err := netlink.RouteGet(net.IPv4(203, 0, 113, 1))
		must(t, err)
		return routes[0].Gw.String()
	}
	plugIn(t, "eth0", 0, nil)
	plugIn(t, "eth1", 1, nil)
	apply("eth0", "192.0.2", true)
	apply("eth1", "198.51.100", false)
	awaitText(t, gateway, "198.51.100.1")
	apply("eth0", "192.0.2", false)
	awaitText(t, gateway, "192.0.2.1")
	awaitText(t, func() string { return describeLink(t, "eth0") }, "1500 192.0.2.9/24 via 192.0.2.1")
}

func TestAVirtualFunctionDoesNotShareItsMastersLease(t *testing.T) {
	master := &netlink.Device{}
	master.Name, master.HardwareAddr = "eth0", net.HardwareAddr{2, 0, 0, 0, 0, 1}
	function := &netlink.Device{LinkAttrs: master.LinkAttrs}
	function.Name, function.MasterIndex = "eth1", 2
	if name := lastingName(master); name == lastingName(function) {
		t.Errorf("both are remembered as %s", name)
	}
}

func TestABMCsNICNeverGivesTheNodeItsAddress(t *testing.T) {
	if !networktest.InOwnNetwork(t) {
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
	if !networktest.InOwnNetwork(t) {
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
