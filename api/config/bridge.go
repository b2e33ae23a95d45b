package config

import (
	"errors"
	"fmt"
	"slices"
)

// A Bridge is a software switch. The node's addresses go on it, and not on its members.
type Bridge struct {
	// The link's name: `br`, and up to 13 more lower-case letters, digits or hyphens.
	Name string `json:"name"`
	// The NICs that it connects. A `name` such as `bond0` or `vlan20` picks that bond or VLAN. The bridge has the
	// hardware address of the first.
	Members []Card `json:"members"`
	// The spanning tree protocol, which prevents loops, and holds each new port back for 30 seconds. By default it
	// is on if there are several members.
	STP *bool `json:"stp,omitempty"`
	Addressing
	VLANs []VLAN `json:"vlans,omitempty"`
}

// Virtual returns the settings of the bond or VLAN that a bridge's member names, if it names one.
func (n Network) Virtual(member Card) (settings Addressing, ok bool) {
	for _, bond := range n.Bonds {
		if member == (Card{Name: bond.Name}) {
			return bond.Addressing, true
		}
	}
	n.eachLink(func(_ string, a Addressing, vlan *VLAN) {
		if vlan != nil && member == (Card{Name: vlan.Name()}) {
			settings, ok = a, true
		}
	})
	return settings, ok
}

func (b Bridge) check(fault faultFunc, used usedOnce, n Network) {
	fault("name", used.claim("the name "+b.Name))
	fault("name", checkPattern(b.Name, `br[a-z0-9-]{1,13}`, "a name such as br0 or br-lan, of up to 15 characters"))
	if len(b.Members) == 0 {
		fault("", errors.New("it has no members"))
	}
	for i, member := range b.Members {
		fault := fault.in(itemPath("members", i))
		member.check(fault, used)
		fault("name", n.checkPort(member, b))
	}
}

// checkPort refuses a bond or a VLAN that cannot be a member of the bridge.
func (n Network) checkPort(member Card, b Bridge) error {
	isMember := func(v VLAN) bool { return v.Name() == member.Name }
	for _, other := range n.Bridges {
		if other.Name == member.Name || slices.ContainsFunc(other.VLANs, isMember) {
			return fmt.Errorf("%s is a bridge or is on one, and so cannot be a member", member.Name)
		}
	}
	port, ok := n.Virtual(member)
	if !ok {
		return nil
	}
	isOn := func(field *bool) bool { return field != nil && *field }
	if len(port.Addresses)+len(port.Routes) > 0 || port.Gateway != "" || isOn(port.DHCP) || isOn(port.SLAAC) {
		return fmt.Errorf("%s has addresses, routes, dhcp or slaac of its own; move those to %s", member.Name, b.Name)
	}
	if port.MTU != 0 && port.MTU < b.MTU {
		return fmt.Errorf("the mtu of %s is %d, and cannot be less than the bridge's %d", member.Name, port.MTU, b.MTU)
	}
	return nil
}
