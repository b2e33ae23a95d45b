package uplink

import (
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/api/config"
)

// A Plan is how the links are to be. The zero plan has every card use DHCP.
type Plan struct {
	config.Network
	// Subnet, if valid, holds the address that the machine goes by.
	Subnet netip.Prefix
	// Known is false until the machine has read its configuration.
	Known bool
}

// OwnMAC returns a card's hardware address, which a bond may have replaced with its own.
func OwnMAC(link netlink.Link) string {
	attrs := link.Attrs()
	if member, ok := attrs.Slave.(*netlink.BondSlave); ok {
		return member.PermHardwareAddr.String()
	} else if len(attrs.PermHWAddr) > 0 {
		return attrs.PermHWAddr.String()
	}
	return attrs.HardwareAddr.String()
}

var busPattern = regexp.MustCompile(`^([0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]|\d+-[\d.]+:[\d.]+)$`)

// BusPath returns the PCI or USB address of a card, or "".
func BusPath(link netlink.Link) string {
	device, _ := filepath.EvalSymlinks("/sys/class/net/" + link.Attrs().Name + "/device") // a virtual link has none
	for _, part := range slices.Backward(strings.Split(device, "/")) {
		if busPattern.MatchString(part) {
			return part
		}
	}
	return ""
}

// A wish is how one link is to be.
type wish struct {
	name string
	config.Addressing
	// recipe is nil for a card.
	recipe *recipe
}

// A recipe makes a bond or a VLAN.
type recipe struct {
	mode string
	vlan int
	// on are the bond's members, or the VLAN's link.
	on []string
}

// wishes returns each link after the one that it is on. A bond's members have none.
func (p Plan) wishes(cards []netlink.Link) (all []wish, faults error) {
	free := slices.Clone(cards)
	take := func(match config.Card) []string {
		i := slices.IndexFunc(free, func(card netlink.Link) bool {
			return (match.MAC == "" || match.MAC == OwnMAC(card)) &&
				(match.BusPath == "" || match.BusPath == BusPath(card))
		})
		if i < 0 {
			faults = errors.Join(faults, fmt.Errorf("no network card matches %s", match))
			return nil
		}
		name := free[i].Attrs().Name
		free = slices.Delete(free, i, i+1)
		return []string{name}
	}
	add := func(w wish, vlans []config.VLAN) {
		all = append(all, w)
		for _, v := range vlans {
			all = append(all, wish{fmt.Sprint("vlan", v.ID), v.Addressing, &recipe{vlan: v.ID, on: []string{w.name}}})
		}
	}
	for _, card := range p.Interfaces {
		for _, name := range take(card.Match) {
			add(wish{name: name, Addressing: card.Addressing}, card.VLANs)
		}
	}
	for _, bond := range p.Bonds {
		r := &recipe{mode: bond.Mode}
		for _, member := range bond.Members {
			r.on = append(r.on, take(member)...)
		}
		add(wish{bond.Name, bond.Addressing, r}, bond.VLANs)
	}
	for _, card := range free {
		all = append(all, wish{name: card.Attrs().Name})
	}
	return all, faults
}

func (r *recipe) make(name string) error {
	var on []netlink.Link
	for _, other := range r.on {
		link, err := netlink.LinkByName(other)
		if err != nil {
			return err
		}
		on = append(on, link)
	}
	attrs := netlink.NewLinkAttrs()
	if attrs.Name = name; r.vlan != 0 {
		attrs.ParentIndex = on[0].Attrs().Index
		return netlink.LinkAdd(&netlink.Vlan{LinkAttrs: attrs, VlanId: r.vlan})
	}
	bond := netlink.NewLinkBond(attrs)
	bond.Mode, bond.Miimon = netlink.StringToBondMode(r.mode), 100
	err := netlink.LinkAdd(bond)
	if old, _ := netlink.LinkByName(name); err != nil && old != nil { // the driver makes bond0 as it is loaded
		if err := netlink.LinkDel(old); err != nil {
			return err
		}
		err = netlink.LinkAdd(bond)
	}
	if err != nil {
		return err
	}
	var errs []error // the bond works with any one of its members
	for _, member := range on {
		errs = append(errs, addToBond(bond, member))
	}
	return errors.Join(errs...)
}

func addToBond(bond, member netlink.Link) error {
	if err := netlink.LinkSetDown(member); err != nil {
		return err
	}
	return netlink.LinkSetMaster(member, bond)
}
