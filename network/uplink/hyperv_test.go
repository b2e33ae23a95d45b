package uplink

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/network/networktest"
)

func TestHyperVsVirtualFunctionIsLeftAlone(t *testing.T) {
	if !networktest.InOwnNetwork(t) {
		return
	}
	m := newMachine(t)
	const device = "devices/VMBUS:00/000d3a01"
	m.write(device)
	m.write("class/net/eth1")
	must(t, os.Symlink("../../../"+device, filepath.Join(m.sysfs, "class/net/eth1/device")))
	must(t, os.Symlink("../../../bus/vmbus/drivers/hv_netvsc", filepath.Join(m.sysfs, device, "driver")))
	plugIn(t, "eth0", 0, serveDHCP) // the function may be the first
	plugIn(t, "eth1", 0, serveDHCP)
	m.start("veth", "")
	m.await("running : 192.0.2.9/24")
	expectUntouched := func(name string) {
		t.Helper()
		if attrs := linkNamed(t, name).Attrs(); attrs.Flags&net.FlagUp != 0 || attrs.Group != 0 {
			t.Errorf("%s was set up", name)
		}
	}
	expectUntouched("eth0")

	// Azure takes the function away to service the host, and gives it back.
	must(t, netlink.LinkDel(linkNamed(t, "eth0")))
	plugIn(t, "eth2", 0, serveDHCP)
	m.apply(`interfaces: [{match: {mac: "02:00:00:00:00:00"}, addresses: [198.51.100.9/24]}]`)
	m.await("running : 198.51.100.9/24")
	expectUntouched("eth2")

	// Settings that only turn it off are met, and those that need it are not.
	m.apply("interfaces: [{match: {name: eth2}, dhcp: false}]")
	m.await("running : 192.0.2.9/24")
	m.apply("interfaces: [{match: {name: eth2}}]")
	m.await("degraded NICNotFound: no NIC matches eth2")

	// A NIC that is passed through has no twin, and is used.
	plugIn(t, "eth3", 3, nil)
	m.apply("interfaces: [{match: {name: eth3}, addresses: [198.51.100.9/24]}]")
	m.await("running : 192.0.2.9/24 198.51.100.9/24")
}
