package podnet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/network/uplink"
)

func addBridge(s Settings, mtu int) error {
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs(), MulticastSnooping: new(false)}
	bridge.Name = layout.PodBridge
	// A bridge without a MAC address of its own changes it as pods come and go.
	bridge.HardwareAddr = net.HardwareAddr{0x0a, 'k', 'e', 'e', 'l', 0}
	if err := EnsureLink(bridge, mtu); err != nil {
		return err
	}
	if err := uplink.FilterBridge(bridge); err != nil {
		return err
	}
	var errs []error
	for i, local := range s.Local {
		gateway := ranges.Gateway(local)
		errs = append(errs, AddAddress(bridge, netip.PrefixFrom(gateway, local.Bits())))

		// Traffic to a pod that has no better route must not leave by the default one, unencrypted.
		unreachable := &netlink.Route{Dst: ranges.ToIPNet(s.All[i]), Type: unix.RTN_UNREACHABLE, Priority: 4096}
		errs = append(errs, netlink.RouteReplace(unreachable))

		// With no default route for IPv6, the machine's own connections to Services would fail before they are
		// translated.
		if local.Addr().Is6() {
			route := &netlink.Route{Dst: ranges.ToIPNet(s.Services[i]), LinkIndex: bridge.Index, Src: gateway.AsSlice()}
			errs = append(errs, netlink.RouteReplace(route))
		}
	}
	return errors.Join(errs...)
}

// EnsureLink makes a link unless it exists, brings it up, and fills in its index.
func EnsureLink(link netlink.Link, mtu int) error {
	if err := ensureLink(link, mtu); err != nil {
		return fmt.Errorf("set up the link %s: %w", link.Attrs().Name, err)
	}
	return nil
}

func ensureLink(link netlink.Link, mtu int) error {
	if err := addOrFind(link); err != nil {
		return err
	}
	if err := netlink.LinkSetMTU(link, mtu); err != nil {
		return err
	}
	return netlink.LinkSetUp(link)
}

func addOrFind(link netlink.Link) error {
	if err := netlink.LinkAdd(link); !errors.Is(err, unix.EEXIST) {
		return err
	}
	existing, err := netlink.LinkByName(link.Attrs().Name)
	if err != nil {
		return err
	}
	link.Attrs().Index = existing.Attrs().Index
	return nil
}

// AddAddress gives a link an address that is usable at once, with no duplicate address detection.
func AddAddress(link netlink.Link, p netip.Prefix) error {
	a := &netlink.Addr{IPNet: ranges.ToIPNet(p), Flags: unix.IFA_F_NODAD}
	if p.Addr().IsLinkLocalUnicast() {
		a.Scope = unix.RT_SCOPE_HOST // so that it is never picked as a source
	}
	if err := netlink.AddrReplace(link, a); err != nil {
		return fmt.Errorf("add %s to %s: %w", p, link.Attrs().Name, err)
	}
	return nil
}

func loopback() netlink.Link { return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}} }

// AddDNSAddress puts the address of the pods' DNS server on the loopback link.
func AddDNSAddress(address netip.Addr) error { return AddAddress(loopback(), ranges.Single(address)) }
