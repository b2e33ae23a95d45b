package uplink

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
)

type linkKind int

const (
	bondLink linkKind = iota
	vlanLink
	bridgeLink
)

// A virtualLink is a bond, a VLAN or a bridge.
type virtualLink struct {
	kind linkKind
	// lower names the members, or the one link that a VLAN is on.
	lower []string

	// lacpRate and hashPolicy are "" for the kernel's defaults.
	bondMode, lacpRate, hashPolicy string
	vlanID                         int
	stp                            bool
}

func (v *virtualLink) create(name string) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = name
	if v.kind == bridgeLink {
		return addBridge(attrs)
	}
	var lower []netlink.Link
	for _, lowerName := range v.lower {
		link, err := netlink.LinkByName(lowerName)
		if err != nil {
			return err
		}
		lower = append(lower, link)
	}
	if v.kind == vlanLink {
		attrs.ParentIndex = lower[0].Attrs().Index
		return netlink.LinkAdd(&netlink.Vlan{LinkAttrs: attrs, VlanId: v.vlanID})
	}
	bond := v.bond(attrs)
	if err := addOrReplace(bond); err != nil {
		return err
	}
	var errs []error // the bond works with any one of its members
	for _, member := range lower {
		errs = append(errs, addToBond(bond, member))
	}
	return errors.Join(errs...)
}

func (v *virtualLink) bond(attrs netlink.LinkAttrs) *netlink.Bond {
	bond := netlink.NewLinkBond(attrs)
	bond.Mode = netlink.StringToBondMode(v.bondMode)
	bond.Miimon = 100 // milliseconds between looks at the members' carriers
	if v.lacpRate != "" {
		bond.LacpRate = netlink.StringToBondLacpRate(v.lacpRate)
	}
	if v.hashPolicy != "" {
		bond.XmitHashPolicy = netlink.StringToBondXmitHashPolicy(v.hashPolicy)
	}
	return bond
}

// addOrReplace deletes a link that has the bond's name, since the driver makes a bond0 as it is loaded.
func addOrReplace(bond netlink.Link) error {
	addErr := netlink.LinkAdd(bond)
	if addErr == nil {
		return nil
	}
	old, _ := netlink.LinkByName(bond.Attrs().Name)
	if old == nil {
		return addErr
	}
	if err := netlink.LinkDel(old); err != nil {
		return err
	}
	return netlink.LinkAdd(bond)
}

func addToBond(bond, member netlink.Link) error {
	if err := netlink.LinkSetDown(member); err != nil {
		return err
	}
	return netlink.LinkSetMaster(member, bond)
}

func checkMembers(bond netlink.Link, names []string) error {
	for _, name := range names {
		member, err := netlink.LinkByName(name)
		if err != nil || member.Attrs().MasterIndex != bond.Attrs().Index {
			return fmt.Errorf("the bond did not take %s; see the kernel's log", name)
		}
	}
	return nil
}
