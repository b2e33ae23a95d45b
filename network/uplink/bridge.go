package uplink

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A bridge's members are the ports that the plan gives it. CNI plugins add other ports, which are left as they are.

// addBridge makes a bridge with no ports. It takes over one that a CNI plugin has already made under that name.
func addBridge(attrs netlink.LinkAttrs) error {
	err := netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attrs})
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}

// reconcileBridge gives a bridge its options, its members, its hardware address and its MTU.
func (r *reconciler) reconcileBridge(m *managedLink, bridge netlink.Link, spec linkSpec) error {
	isNew := !m.isPrepared
	if isNew || m.virtual.stp != spec.virtual.stp {
		if err := prepareBridge(bridge, spec.virtual.stp); err != nil {
			return err // without STP, members might make a loop
		}
	}
	m.isPrepared, m.virtual = true, spec.virtual
	var members []netlink.Link
	var errs []error
	for _, name := range spec.virtual.lower {
		member, err := netlink.LinkByName(name)
		if err != nil || r.links[name] == nil {
			continue // its own fault has been reported
		}
		if len(members) == 0 {
			errs = append(errs, m.takeAddressOf(member, bridge, isNew))
		}
		members = append(members, member)
		if member.Attrs().MasterIndex == m.index {
			continue
		}
		if err := netlink.LinkSetMasterByIndex(member, m.index); err != nil {
			errs = append(errs, fmt.Errorf("add the member %s: %w", name, err))
		}
	}
	errs = append(errs, r.fitMTU(m, bridge, members, spec))
	return errors.Join(errs...)
}

func prepareBridge(bridge netlink.Link, stp bool) error {
	state := uint32(0)
	if stp {
		state = 1
	}
	err := setBridgeOptions(bridge,
		nl.NewRtAttr(nl.IFLA_BR_STP_STATE, nl.Uint32Attr(state)),
		// Snooping loses multicast, and with it IPv6's neighbours, on a LAN whose querier misbehaves.
		nl.NewRtAttr(nl.IFLA_BR_MCAST_SNOOPING, nl.Uint8Attr(0)),
		nl.NewRtAttr(nl.IFLA_BR_NF_CALL_IPTABLES, nl.Uint8Attr(0)),
		nl.NewRtAttr(nl.IFLA_BR_NF_CALL_IP6TABLES, nl.Uint8Attr(0)),
	)
	if err != nil {
		return err
	}
	// Until its MTU has been changed once, a bridge takes that of its smallest port, which may be a pod's.
	if err := netlink.LinkSetMTU(bridge, bridge.Attrs().MTU^1); err != nil {
		return fmt.Errorf("fix its MTU: %w", err)
	}
	return netlink.LinkSetMTU(bridge, bridge.Attrs().MTU)
}

// setBridgeOptions is for those that package netlink lacks.
func setBridgeOptions(bridge netlink.Link, options ...*nl.RtAttr) error {
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(bridge.Attrs().Index)
	info := nl.NewRtAttr(unix.IFLA_LINKINFO, nil)
	info.AddRtAttr(nl.IFLA_INFO_KIND, nl.NonZeroTerminated("bridge"))
	data := info.AddRtAttr(nl.IFLA_INFO_DATA, nil)
	for _, option := range options {
		data.AddChild(option)
	}
	request := nl.NewNetlinkRequest(unix.RTM_NEWLINK, unix.NLM_F_ACK)
	request.AddData(header)
	request.AddData(info)
	if _, err := request.Execute(unix.NETLINK_ROUTE, 0); err != nil {
		return fmt.Errorf("set the options of the bridge %s: %w", bridge.Attrs().Name, err)
	}
	return nil
}

// takeAddressOf gives a bridge the hardware address of a member, so that the LAN and its DHCP server see the same
// machine as before. A bridge whose address was never set takes the lowest of its ports', as pods come and go.
func (m *managedLink) takeAddressOf(member, bridge netlink.Link, isNew bool) error {
	wanted := member.Attrs().HardwareAddr
	isSame := bytes.Equal(wanted, bridge.Attrs().HardwareAddr)
	if isSame && !isNew {
		return nil
	}
	if !isSame {
		m.stopDHCP()
		// It gets a new IPv6 link-local address only as it comes up.
		if err := netlink.LinkSetDown(bridge); err != nil {
			return err
		}
	}
	if err := netlink.LinkSetHardwareAddr(bridge, wanted); err != nil {
		return fmt.Errorf("take the hardware address of %s: %w", member.Attrs().Name, err)
	}
	return nil
}

// fitMTU raises the members' MTUs to the bridge's, since the kernel silently drops a frame that a port cannot carry.
// The bridge's is the configured one, or the leased one as far as the members can follow, or else the members' own.
func (r *reconciler) fitMTU(m *managedLink, bridge netlink.Link, members []netlink.Link, spec linkSpec) error {
	if len(members) == 0 {
		return nil
	}
	var own []int
	for _, member := range members {
		port := r.links[member.Attrs().Name]
		own = append(own, cmp.Or(port.MTU, port.originalMTU))
	}
	m.originalMTU = slices.Min(own)
	wanted := cmp.Or(spec.MTU, m.originalMTU)
	if spec.MTU == 0 && spec.UsesDHCP() {
		wanted = cmp.Or(m.lease.mtu, wanted)
	}
	var errs []error
	possible := wanted
	for i, member := range members {
		name, mtu := member.Attrs().Name, max(wanted, own[i])
		if r.links[name].MTU != 0 || member.Attrs().MTU == mtu {
			possible = min(possible, member.Attrs().MTU)
		} else if err := netlink.LinkSetMTU(member, mtu); err != nil {
			possible = min(possible, member.Attrs().MTU)
			errs = append(errs, fmt.Errorf("set the MTU of %s to %d: %w", name, mtu, err))
		}
	}
	if spec.MTU != 0 {
		return errors.Join(errs...)
	}
	if bridge.Attrs().MTU == possible {
		return nil
	}
	return netlink.LinkSetMTU(bridge, possible)
}

// isCutOff reports whether a link is a bridge that has a carrier only through its pods.
func (r *reconciler) isCutOff(m *managedLink) bool {
	hasCarrier := func(name string) bool { return r.links[name] != nil && r.links[name].hasCarrier }
	return m.isBridge() && !slices.ContainsFunc(m.virtual.lower, hasCarrier)
}

// hasGuests reports whether a link is a bridge with ports that are not its members.
func (m *managedLink) hasGuests(links []netlink.Link) bool {
	return m.isBridge() && slices.ContainsFunc(links, func(link netlink.Link) bool {
		return link.Attrs().MasterIndex == m.index && !slices.Contains(m.virtual.lower, link.Attrs().Name)
	})
}

// abandonBridge leaves a bridge to its guests, off the LAN. If the change is undone, they are on the LAN again.
func (m *managedLink) abandonBridge(bridge netlink.Link, links []netlink.Link) error {
	for _, link := range links {
		if link.Attrs().MasterIndex != m.index || !slices.Contains(m.virtual.lower, link.Attrs().Name) {
			continue
		}
		if err := netlink.LinkSetNoMaster(link); err != nil && !errors.Is(err, unix.ENODEV) {
			return err
		}
	}
	// Turning IPv6 off removes its addresses and routes.
	setParameter("ipv6", bridge, "disable_ipv6", "1")
	setParameter("ipv6", bridge, "disable_ipv6", "0")
	if err := removeIPv4(bridge); err != nil {
		return err
	}
	return netlink.LinkSetGroup(bridge, 0)
}
