package uplink

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
)

// A Plan says how the links are to be set up. With the zero plan, every NIC uses DHCP.
type Plan struct {
	config.Network
	// Subnet, if valid, must contain the machine's primary address.
	Subnet netip.Prefix
	// Known is false until the machine has read its configuration. No primary address is picked before that.
	Known bool
}

// A linkSpec says how one link is to be set up.
type linkSpec struct {
	name string
	config.Addressing
	// virtual is nil for a NIC.
	virtual *virtualLink
}

// isSameLink reports whether a link that was set up for s can be kept for other, perhaps with new addresses.
func (s linkSpec) isSameLink(other linkSpec) bool {
	return s.name == other.name && reflect.DeepEqual(s.virtual, other.virtual)
}

// bondMembers returns nil for a link that is not a bond.
func (s linkSpec) bondMembers() []string {
	if s.virtual == nil || s.virtual.vlanID != 0 {
		return nil
	}
	return s.virtual.lower
}

// withVLANs returns s, and then the VLANs on it.
func (s linkSpec) withVLANs(vlans []config.VLAN) []linkSpec {
	specs := []linkSpec{s}
	for _, vlan := range vlans {
		specs = append(specs, linkSpec{
			name:       fmt.Sprint("vlan", vlan.ID),
			Addressing: vlan.Addressing,
			virtual:    &virtualLink{vlanID: vlan.ID, lower: []string{s.name}},
		})
	}
	return specs
}

// linkSpecs applies the plan to the machine's NICs. Each link comes after the one that it is on. A bond's members get
// no spec, and a NIC that the plan does not name uses DHCP. The specs are of use even with an error, which names the
// NICs that are missing.
func (p Plan) linkSpecs(nics []netlink.Link) ([]linkSpec, error) {
	pool := nicPool{free: slices.Clone(nics)}
	var specs []linkSpec
	for _, nic := range p.Interfaces {
		if name, ok := pool.take(nic.Match); ok {
			specs = append(specs, linkSpec{name: name, Addressing: nic.Addressing}.withVLANs(nic.VLANs)...)
		}
	}
	for _, bond := range p.Bonds {
		virtual := &virtualLink{bondMode: bond.Mode}
		for _, member := range bond.Members {
			if name, ok := pool.take(member); ok {
				virtual.lower = append(virtual.lower, name)
			}
		}
		spec := linkSpec{name: bond.Name, Addressing: bond.Addressing, virtual: virtual}
		specs = append(specs, spec.withVLANs(bond.VLANs)...)
	}
	for _, nic := range pool.free {
		specs = append(specs, linkSpec{name: nic.Attrs().Name})
	}
	return specs, errors.Join(pool.missing...)
}

// A nicPool hands out each NIC once.
type nicPool struct {
	free    []netlink.Link
	missing []error
}

// take returns the name of the first free NIC that matches. If there is none, it notes that as missing.
func (p *nicPool) take(match config.Card) (name string, ok bool) {
	i := slices.IndexFunc(p.free, func(nic netlink.Link) bool { return nicMatches(nic, match) })
	if i < 0 {
		p.missing = append(p.missing, reason.NICNotFound.Wrap(fmt.Errorf("no NIC matches %s", match)))
		return "", false
	}
	name = p.free[i].Attrs().Name
	p.free = slices.Delete(p.free, i, i+1)
	return name, true
}
