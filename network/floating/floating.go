// Package floating holds addresses that move between machines, and tells the LAN when one arrives.
package floating

import (
	"context"
	"errors"
	"fmt"
	"math"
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

// A new address is announced several times, since a packet may be lost.
const (
	announcements = 3
	announceEvery = 500 * time.Millisecond
)

// Is reports whether one of the kernel's addresses is a floating one: a permanent address with no subnet.
func Is(a netlink.Addr) bool {
	return a.Flags&unix.IFA_F_PERMANENT != 0 && ranges.FromIPNet(a.IPNet).IsSingleIP()
}

// Hold gives the machine the wanted addresses, and takes away its other floating addresses within pool.
// Each goes on the link whose subnet contains it, or else on the link that has the address home.
func Hold(ctx context.Context, pool []netip.Prefix, wanted []netip.Addr, home netip.Addr) error {
	held, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return fmt.Errorf("list the addresses: %w", err)
	}
	var errs []error
	for _, a := range unwanted(held, pool, wanted) {
		errs = append(errs, netlink.AddrDel(nil, &a))
	}
	for _, address := range wanted {
		if _, isHeld := linkWith(held, address); isHeld {
			continue
		}
		link, ok := linkFor(held, address, home)
		if !ok {
			return fmt.Errorf("no link has the address %s, beside which %s belongs", home, address)
		}
		errs = append(errs, add(ctx, link, address))
	}
	return errors.Join(errs...)
}

// unwanted returns the floating addresses within pool that are held and not wanted.
func unwanted(held []netlink.Addr, pool []netip.Prefix, wanted []netip.Addr) []netlink.Addr {
	var found []netlink.Addr
	for _, a := range held {
		address := ranges.FromIP(a.IP)
		if Is(a) && ranges.Contain(pool, address) && !slices.Contains(wanted, address) {
			found = append(found, a)
		}
	}
	return found
}

// linkWith returns the index of the link that has an address.
func linkWith(held []netlink.Addr, address netip.Addr) (index int, ok bool) {
	for _, a := range held {
		if ranges.FromIP(a.IP) == address {
			return a.LinkIndex, true
		}
	}
	return 0, false
}

// linkFor returns the index of the link on which a new address belongs.
func linkFor(held []netlink.Addr, address, home netip.Addr) (index int, ok bool) {
	for _, a := range held {
		if a.Contains(address.AsSlice()) {
			return a.LinkIndex, true
		}
	}
	return linkWith(held, home)
}

func add(ctx context.Context, index int, address netip.Addr) error {
	link, err := net.InterfaceByIndex(index)
	if err != nil {
		return err
	}
	// With no preferred lifetime, IPv6 does not pick it as a source. IPv4 never does.
	a := &netlink.Addr{IPNet: ranges.ToIPNet(ranges.Single(address)), LinkIndex: index}
	if address.Is6() {
		a.Flags = unix.IFA_F_NODAD
		a.ValidLft = math.MaxUint32 // for ever
	}
	if err := netlink.AddrReplace(nil, a); err != nil {
		return fmt.Errorf("add %s to %s: %w", address, link.Name, err)
	}
	go func() {
		for i := 1; i < announcements && ctx.Err() == nil; i++ {
			time.Sleep(announceEvery)
			Repeat(address)
		}
	}()
	if err := announce(link, address); err != nil {
		return fmt.Errorf("announce %s on %s: %w", address, link.Name, err)
	}
	return nil
}

// Repeat announces an address again, if this machine holds it. A failure counts as one more lost packet, since [Hold]
// has reported any failure of the first announcement.
func Repeat(address netip.Addr) {
	held, _ := netlink.AddrList(nil, netlink.FAMILY_ALL)
	index, ok := linkWith(held, address)
	if !ok {
		return
	}
	if link, err := net.InterfaceByIndex(index); err == nil {
		_ = announce(link, address)
	}
}

// announce tells the LAN that the address is now at this link.
func announce(link *net.Interface, address netip.Addr) error {
	if address.Is6() {
		return advertiseNeighbor(link, address)
	}
	return sendGratuitousARP(link, address)
}

func advertiseNeighbor(link *net.Interface, address netip.Addr) error {
	conn, _, err := ndp.Listen(link, ndp.LinkLocal)
	if err != nil {
		return err
	}
	defer conn.Close()
	advertisement := &ndp.NeighborAdvertisement{
		Override:      true,
		TargetAddress: address,
		Options:       []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: link.HardwareAddr}},
	}
	return conn.WriteTo(advertisement, nil, netip.IPv6LinkLocalAllNodes())
}

// sendGratuitousARP sends both a request and a reply, since some hosts heed only one kind.
func sendGratuitousARP(link *net.Interface, address netip.Addr) error {
	client, err := arp.Dial(link)
	if err != nil {
		return err
	}
	defer client.Close()
	broadcast := net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	var errs []error
	for _, operation := range []arp.Operation{arp.OperationRequest, arp.OperationReply} {
		packet, err := arp.NewPacket(operation, link.HardwareAddr, address, broadcast, address)
		if err != nil {
			return err
		}
		errs = append(errs, client.WriteTo(packet, broadcast))
	}
	return errors.Join(errs...)
}
