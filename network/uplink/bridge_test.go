package uplink

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/kernel/sysctl"
	"github.com/keelson-os/keelson/network/networktest"
)

// bridgeOption returns the low byte of an IFLA_BR_* attribute, which package netlink does not read.
func bridgeOption(t *testing.T, name string, option uint16) byte {
	t.Helper()
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(linkNamed(t, name).Attrs().Index)
	request := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_ACK)
	request.AddData(header)
	replies, err := request.Execute(unix.NETLINK_ROUTE, 0)
	must(t, err)
	data := replies[0][unix.SizeofIfInfomsg:]
	for _, inner := range []uint16{unix.IFLA_LINKINFO, nl.IFLA_INFO_DATA, option} {
		attributes, err := nl.ParseRouteAttrAsMap(data)
		must(t, err)
		data = attributes[inner].Value
	}
	return data[0]
}

// describeLinks adds each link's master and group to [describeLink].
func describeLinks(t *testing.T, names ...string) func() string {
	return func() string {
		var all []string
		for _, name := range names {
			link, err := netlink.LinkByName(name)
			if err != nil {
				all = append(all, "no "+name)
				continue
			}
			text := fmt.Sprint(name, " ", link.Attrs().Group, " ", describeLink(t, name))
			index := link.Attrs().MasterIndex
			if master, err := netlink.LinkByIndex(index); index != 0 && err == nil {
				text += " in " + master.Attrs().Name
			}
			all = append(all, text)
		}
		return strings.Join(all, ", ")
	}
}

// addGuest does to a bridge what a CNI plugin does, with a small MTU and a low hardware address.
func addGuest(t *testing.T, bridge string) {
	guest := &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: "guest"}, Mode: netlink.TUNTAP_MODE_TAP}
	must(t, netlink.LinkAdd(guest))
	must(t, netlink.LinkSetMTU(guest, 1300))
	must(t, netlink.LinkSetHardwareAddr(guest, net.HardwareAddr{0, 0, 0, 0, 0, 1}))
	must(t, netlink.LinkSetMaster(guest, linkNamed(t, bridge)))
}

func TestABridgeTakesOverItsNICsAddressAndGivesItBack(t *testing.T) {
	if !networktest.InOwnNetwork(t) {
		return
	}
	const alone = "eth0 75 1500 192.0.2.9/24 via 192.0.2.1, no br0"
	links := describeLinks(t, "eth0", "br0")
	plugIn(t, "eth0", 7, serveDHCP)
	m := newMachine(t)
	m.start("veth", "")
	awaitText(t, links, alone)

	m.apply("bridges: [{name: br0, members: [{driver: veth}]}]")
	awaitText(t, links, "eth0 75 1500 in br0, br0 75 1500 192.0.2.9/24 via 192.0.2.1")
	m.await("running : 192.0.2.9/24")
	awaitText(t, func() string { return m.leases.Load().Merged.LinkLocal.String() }, "fe80::ff:fe00:7")
	if left := ipv6Of(linkNamed(t, "eth0").Attrs().Index); len(left) > 0 {
		t.Errorf("the member has %s", left)
	}

	m.apply("bridges: [{name: br0, members: [{driver: veth}], mtu: 9000, addresses: [192.0.2.50/24]}]")
	awaitText(t, links, "eth0 75 9000 in br0, br0 75 9000 192.0.2.50/24")

	m.apply("")
	awaitText(t, links, alone)
	awaitText(t, func() string { return m.leases.Load().Merged.LinkLocal.String() }, "fe80::ff:fe00:7")
	m.await("running : 192.0.2.9/24")
}

func TestABridgesGuestsChangeNothingOfItAndOutlastEveryChange(t *testing.T) {
	if !networktest.InOwnNetwork(t) {
		return
	}
	const bridge = "bridges: [{name: br0, members: [{driver: veth}], addresses: [192.0.2.50/24]}]"
	const whole = "eth0 75 1500 in br0, br0 75 1500 192.0.2.50/24, guest 0 1300 in br0"
	links := describeLinks(t, "eth0", "br0", "guest")
	stp := func() string { return fmt.Sprint(bridgeOption(t, "br0", nl.IFLA_BR_STP_STATE)) }
	plugIn(t, "eth0", 7, nil)
	m := newMachine(t)
	m.start("veth", bridge)
	m.await("running : 192.0.2.50/24")
	addGuest(t, "br0")
	if a := linkNamed(t, "br0").Attrs(); a.HardwareAddr.String() != byMAC(7).MAC || a.MTU != 1500 || stp() != "0" {
		t.Errorf("the bridge has %s, the MTU %d and STP %s", a.HardwareAddr, a.MTU, stp())
	}

	plugIn(t, "eth1", 8, nil)
	awaitText(t, describeLinks(t, "eth1", "guest"), "eth1 75 1500 in br0, guest 0 1300 in br0")
	awaitText(t, stp, "1")
	must(t, netlink.LinkDel(linkNamed(t, "eth1")))
	awaitText(t, stp, "0")
	awaitText(t, links, whole)

	m.apply("interfaces: [{match: {name: eth0}, addresses: [192.0.2.50/24]}]")
	awaitText(t, links, "eth0 75 1500 192.0.2.50/24, br0 0 1500, guest 0 1300 in br0")
	m.apply(bridge)
	awaitText(t, links, whole)
	m.await("running : 192.0.2.50/24")
}

func TestNetfilterSeesEveryBridgeButThoseToTheLAN(t *testing.T) {
	if !networktest.InOwnNetwork(t) {
		return
	}
	filtered := func() string {
		var names []string
		for _, name := range []string{"br0", "cni0", "cni1"} {
			for option, parameter := range []string{"iptables", "ip6tables"} {
				global, err := sysctl.Get("net.bridge.bridge-nf-call-" + parameter)
				must(t, err)
				if global == "1\n" || bridgeOption(t, name, nl.IFLA_BR_NF_CALL_IPTABLES+uint16(option)) == 1 {
					names = append(names, name)
				}
			}
		}
		return strings.Join(names, " ")
	}
	add := func(name string) { must(t, netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: name}})) }
	plugIn(t, "eth0", 7, nil)
	add("cni0")
	m := newMachine(t)
	m.start("veth", "bridges: [{name: br0, members: [{name: eth0}], addresses: [192.0.2.50/24]}]")
	m.await("running : 192.0.2.50/24")
	add("cni1")
	awaitText(t, filtered, "cni0 cni0 cni1 cni1")

	addGuest(t, "br0")
	m.apply("")
	awaitText(t, filtered, "br0 br0 cni0 cni0 cni1 cni1")
}
