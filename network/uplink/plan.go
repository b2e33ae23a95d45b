package uplink

import (
	"net/netip"
	"reflect"
	"slices"

	"github.com/keelson-os/keelson/api/config"
)

// A Plan says how the links are to be set up. With the zero plan, every NIC but a BMC's uses DHCP.
type Plan struct {
	config.Network
	// Platform has the settings that a cloud or a hypervisor gives the machine, for the links that Network leaves open.
	Platform config.Network
	// TimeServers are for a machine whose DHCP servers name none.
	TimeServers []string
	// Subnet, if valid, must contain the machine's primary address.
	Subnet netip.Prefix
	// Known is false until the machine has read its configuration. No primary address is picked before that.
	Known bool

	// These are set by [Plan.withPlatform]. inherited has the platform's settings for NICs that Network names too, and
	// unmatched the errors of those for NICs that the machine lacks.
	inherited map[string]config.Interface
	unmatched []error
}

// A use says how much a link matters, and so what becomes of its faults.
type use int

const (
	// needed is a link that the plan asks for. Its faults keep the node from being ready.
	needed use = iota
	// unnamed is a NIC that the plan says nothing of. Its faults are warnings.
	unnamed
	// idle is a NIC that the plan names only to turn DHCP off. Its faults are not reported.
	idle
)

// A linkSpec says how one link is to be set up.
type linkSpec struct {
	name string
	config.Addressing
	// virtual is nil for a NIC.
	virtual *virtualLink
	// portOf names the bridge that the link is a member of, or is "".
	portOf string
	use    use
	isBMC  bool
}

// isSameLink reports whether a link that was set up for s can be kept for other, perhaps with new addresses.
// A bridge is kept through any change, because others may have given it ports.
func (s linkSpec) isSameLink(other linkSpec) bool {
	if s.name != other.name || s.portOf != other.portOf {
		return false
	}
	return s.isBridge() && other.isBridge() || reflect.DeepEqual(s.virtual, other.virtual)
}

func (s linkSpec) isBridge() bool { return s.virtual != nil && s.virtual.kind == bridgeLink }

// bondMembers returns nil for a link that is not a bond.
func (s linkSpec) bondMembers() []string {
	if s.virtual == nil || s.virtual.kind != bondLink {
		return nil
	}
	return s.virtual.lower
}

// withVLANs returns s, and then the VLANs on it.
func (s linkSpec) withVLANs(vlans []config.VLAN) []linkSpec {
	specs := []linkSpec{s}
	for _, vlan := range vlans {
		specs = append(specs, linkSpec{
			name:       vlan.Name(),
			Addressing: vlan.Addressing,
			virtual:    &virtualLink{kind: vlanLink, vlanID: vlan.ID, lower: []string{s.name}},
		})
	}
	return specs
}

// linkSpecs applies the plan to the machine's NICs. Each link comes after those that it is on. A bond's members get
// no spec, and nor does a BMC's NIC that the plan does not name. Any other such NIC uses DHCP. The specs are of use
// even with an error, which names the NICs that are missing.
func (p Plan) linkSpecs(machine inventory) ([]linkSpec, error) {
	picked := p.pick(machine)
	var specs []linkSpec
	for i, entry := range p.Interfaces {
		for _, n := range picked.nics[&p.Interfaces[i].Match] {
			entry := p.inherit(n.Name, entry)
			spec := linkSpec{name: n.Name, Addressing: entry.Addressing, isBMC: n.isBMC}
			if isIdle(entry) {
				spec.use = idle
			}
			specs = append(specs, spec.withVLANs(entry.VLANs)...)
		}
	}
	for _, bond := range p.Bonds {
		virtual := &virtualLink{
			kind:       bondLink,
			bondMode:   bond.Mode,
			lacpRate:   bond.LACPRate,
			hashPolicy: bond.HashPolicy,
			lower:      picked.names(bond.Members),
		}
		spec := linkSpec{name: bond.Name, Addressing: bond.Addressing, virtual: virtual}
		specs = append(specs, spec.withVLANs(bond.VLANs)...)
	}
	for _, bridge := range p.Bridges {
		specs = withBridge(specs, bridge, picked.names(bridge.Members))
	}
	for _, n := range picked.free {
		if !n.isBMC {
			specs = append(specs, linkSpec{name: n.Name, use: unnamed})
		}
	}
	return specs, picked.err()
}

// withBridge adds a bridge to the specs, and makes its members ports, which have no addresses.
func withBridge(specs []linkSpec, bridge config.Bridge, members []string) []linkSpec {
	for _, name := range members {
		i := slices.IndexFunc(specs, func(s linkSpec) bool { return s.name == name })
		if i < 0 {
			i, specs = len(specs), append(specs, linkSpec{name: name})
		}
		specs[i].portOf = bridge.Name
		specs[i].Addressing = config.Addressing{DHCP: new(false), SLAAC: new(false), MTU: specs[i].MTU}
	}
	virtual := &virtualLink{kind: bridgeLink, lower: members, stp: len(members) > 1}
	if bridge.STP != nil {
		virtual.stp = *bridge.STP
	}
	spec := linkSpec{name: bridge.Name, Addressing: bridge.Addressing, virtual: virtual}
	return append(specs, spec.withVLANs(bridge.VLANs)...)
}

// isForOneNIC reports whether an entry has settings that two NICs cannot share.
func isForOneNIC(entry config.Interface) bool {
	return len(entry.Addresses)+len(entry.Routes)+len(entry.VLANs) > 0 || entry.Gateway != ""
}

// isIdle reports whether an entry asks nothing of its NICs.
func isIdle(entry config.Interface) bool {
	return !entry.UsesDHCP() && !isForOneNIC(entry) && entry.MTU == 0 && (entry.SLAAC == nil || !*entry.SLAAC)
}
