package metadataguard

import (
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/network/ranges"
)

// A Port is where a pod is plugged into the machine. A pod is admitted by that and not by its address, which a
// neighbour can forge and a later pod can inherit. The kernel does not use a link's index again.
type Port struct {
	// Link is the index of the machine's end of the pod's link, and Bridge that of the bridge that it is in, or 0.
	Link, Bridge int
	// MAC and Addresses are those of the pod's end.
	MAC       net.HardwareAddr
	Addresses []netip.Addr
}

// PortsOf returns the ports of the network namespace at a path.
func PortsOf(path string) ([]Port, error) {
	namespace, err := netns.GetFromPath(path)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", path, err)
	}
	defer namespace.Close()
	pod, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("enter %s: %w", path, err)
	}
	defer pod.Close()
	links, err := pod.LinkList()
	if err != nil {
		return nil, fmt.Errorf("list the links of %s: %w", path, err)
	}
	var ports []Port
	for _, link := range links {
		near := nearEnd(link, namespace)
		if near == nil {
			continue
		}
		port := Port{Link: near.Index, MAC: link.Attrs().HardwareAddr}
		if near.MasterIndex != 0 {
			if master, err := netlink.LinkByIndex(near.MasterIndex); err == nil && master.Type() == "bridge" {
				port.Bridge = near.MasterIndex
			}
		}
		addresses, err := pod.AddrList(link, netlink.FAMILY_ALL)
		if err != nil {
			return nil, fmt.Errorf("list the addresses of %s: %w", path, err)
		}
		for _, a := range addresses {
			port.Addresses = append(port.Addresses, ranges.FromIP(a.IP))
		}
		ports = append(ports, port)
	}
	return ports, nil
}

// nearEnd returns the machine's end of a pod's link, or nil if it has none. The parent of a macvlan is none, since it
// carries others' packets too.
func nearEnd(far netlink.Link, pod netns.NsHandle) *netlink.LinkAttrs {
	if far.Type() != "veth" && far.Type() != "netkit" {
		return nil
	}
	near, err := netlink.LinkByIndex(far.Attrs().ParentIndex)
	if err != nil || near.Type() != far.Type() || near.Attrs().ParentIndex != far.Attrs().Index {
		return nil
	}
	// An index means something only in its namespace.
	if id, err := netlink.GetNetNsIdByFd(int(pod)); err != nil || id < 0 || id != near.Attrs().NetNsID {
		return nil
	}
	return near.Attrs()
}

// admissions take the rules of the chain "admitted".
const admissions = table + `
flush chain inet keelson-metadata admitted
table inet keelson-metadata {
chain admitted {
%s}
}
add table bridge keelson-metadata
delete table bridge keelson-metadata
`

// bridgeRules keep a port's MAC address and its answers from the other ports of its bridge.
const bridgeRules = `table bridge keelson-metadata {
chain prerouting { type filter hook prerouting priority -300;
%s}
chain output { type filter hook output priority -300;
%s}
}
`

// Admit returns a script for nft that lets these ports through the guard, and no others.
func Admit(ports []Port) string {
	var admitted, sent, answered strings.Builder
	for _, p := range ports {
		if p.Bridge == 0 {
			fmt.Fprintf(&admitted, "iif %d accept\n", p.Link)
			continue
		}
		// The guard sees a bridged packet come from the bridge, so it goes by the MAC address.
		fmt.Fprintf(&admitted, "iif %d ether saddr %s accept\n", p.Bridge, p.MAC)
		fmt.Fprintf(&sent, "ether saddr %s iif != %d drop\n", p.MAC, p.Link)
		for _, address := range p.Addresses {
			header, from := "ip6", addresses6
			if address.Is4() {
				header, from = "ip", addresses4
			}
			fmt.Fprintf(&answered, "%s daddr %s %[1]s saddr %[3]s tcp sport != 53 oif != %d drop\n",
				header, address, from, p.Link)
		}
	}
	script := fmt.Sprintf(admissions, &admitted)
	if sent.Len() > 0 {
		script += fmt.Sprintf(bridgeRules, &sent, &answered)
	}
	return script
}
