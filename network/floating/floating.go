// Package floating holds addresses that move between machines, and tells the LAN when one arrives.
package floating

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/network/ranges"
)

// An announcement is repeated, since one packet may be lost.
const repeats, repeatAfter = 3, 500 * time.Millisecond

// Is reports whether one of the kernel's addresses is a floating one.
func Is(a netlink.Addr) bool {
	return a.Flags&unix.IFA_F_PERMANENT != 0 && ranges.FromIPNet(a.IPNet).IsSingleIP()
}

// Hold makes wanted all of the floating addresses that the machine has within pool.
// Each goes on the link whose subnet holds it, or else on that of the address home.
func Hold(ctx context.Context, pool []netip.Prefix, wanted []netip.Addr, home netip.Addr) error {
	all, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return fmt.Errorf("list the addresses: %w", err)
	}
	var errs []error
	missing := slices.Clone(wanted)
	for _, a := range all {
		if address := ranges.FromIP(a.IP); slices.Contains(wanted, address) {
			missing = slices.DeleteFunc(missing, func(m netip.Addr) bool { return m == address })
		} else if Is(a) && ranges.Contain(pool, address) {
			errs = append(errs, netlink.AddrDel(nil, &a))
		}
	}
	for _, address := range missing {
		i := slices.IndexFunc(all, func(a netlink.Addr) bool { return a.Contains(address.AsSlice()) })
		if i < 0 {
			i = slices.IndexFunc(all, func(a netlink.Addr) bool { return ranges.FromIP(a.IP) == home })
		}
		if i < 0 {
			return fmt.Errorf("no link has the address %s, beside which %s belongs", home, address)
		}
		errs = append(errs, add(ctx, all[i].LinkIndex, address))
	}
	return errors.Join(errs...)
}

func add(ctx context.Context, index int, address netip.Addr) error {
	link, err := net.InterfaceByIndex(index)
	if err != nil {
		return err
	}
	// With no preferred lifetime, IPv6 does not pick it as a source. IPv4 never does.
	a := &netlink.Addr{IPNet: ranges.ToIPNet(ranges.Single(address)), LinkIndex: index}
	if address.Is6() {
		a.Flags, a.ValidLft = unix.IFA_F_NODAD, int(^uint32(0))
	}
	if err := netlink.AddrReplace(nil, a); err != nil {
		return fmt.Errorf("add %s to %s: %w", address, link.Name, err)
	}
	go func() {
		for i := 1; i < repeats && ctx.Err() == nil; i++ {
			time.Sleep(repeatAfter)
			Repeat(address)
		}
	}()
	if err := announce(link, address); err != nil {
		return fmt.Errorf("announce %s on %s: %w", address, link.Name, err)
	}
	return nil
}

// Repeat announces an address again, if this machine holds it. A failure counts as one more lost packet: [Hold] has reported the first.
func Repeat(address netip.Addr) {
	all, _ := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if i := slices.IndexFunc(all, func(a netlink.Addr) bool { return ranges.FromIP(a.IP) == address }); i >= 0 {
		if link, err := net.InterfaceByIndex(all[i].LinkIndex); err == nil {
			_ = announce(link, address)
		}
	}
}

func announce(link *net.Interface, address netip.Addr) error {
	if address.Is6() {
		conn, _, err := ndp.Listen(link, ndp.LinkLocal)
		if err != nil {
			return err
		}
		defer conn.Close()
		return conn.WriteTo(&ndp.NeighborAdvertisement{
			Override:      true,
			TargetAddress: address,
			Options: []ndp.Option{
				&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: link.HardwareAddr},
			},
		}, nil, netip.IPv6LinkLocalAllNodes())
	}
	client, err := arp.Dial(link)
	if err != nil {
		return err
	}
	defer client.Close()
	everybody := net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	var errs []error
	for _, operation := range []arp.Operation{arp.OperationRequest, arp.OperationReply} { // some hosts heed only one
		packet, err := arp.NewPacket(operation, link.HardwareAddr, address, everybody, address)
		if err == nil {
			err = client.WriteTo(packet, everybody)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
