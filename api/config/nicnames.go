package config

import (
	"fmt"
	"regexp"
	"slices"
)

var (
	// shortBusPath is a PCI address as lspci prints it, without the domain 0000.
	shortBusPath = regexp.MustCompile(`^(?i)[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$`)
	// udevName matches the names that systemd and biosdevname give. The image has none of their rules for NICs.
	udevName = regexp.MustCompile(`^(en|em[\d*?\[]|p\d+p[\d*?\[])`)
	// virtualName matches the names of bonds, VLANs and bridges, and patterns for them.
	virtualName = regexp.MustCompile(`^((bond|vlan)[\d*?\[]|br)`)
	portName    = regexp.MustCompile(`^(bond|vlan)\d+$`)
)

// eachCard visits the interfaces' matches and all members. inBridge is true for a bridge's.
func (n Network) eachCard(visit func(path string, c *Card, inBridge bool)) {
	for i := range n.Interfaces {
		visit(itemPath("interfaces", i)+".match", &n.Interfaces[i].Match, false)
	}
	for i, bond := range n.Bonds {
		for j := range bond.Members {
			visit(itemPath(itemPath("bonds", i)+".members", j), &bond.Members[j], false)
		}
	}
	for i, bridge := range n.Bridges {
		for j := range bridge.Members {
			visit(itemPath(itemPath("bridges", i)+".members", j), &bridge.Members[j], true)
		}
	}
}

// completeBusPaths is only for new files. A stored one may have both forms, and would then use a NIC twice.
func (f *File) completeBusPaths() {
	for _, l := range f.layers() {
		l.Network.eachCard(func(_ string, c *Card, _ bool) {
			if shortBusPath.MatchString(c.BusPath) {
				c.BusPath = "0000:" + c.BusPath
			}
		})
	}
}

// namesPort reports whether a bridge's member stands for a bond or a VLAN.
func (c Card) namesPort() bool { return c == Card{Name: c.Name} && portName.MatchString(c.Name) }

// checkNICNames refuses names that no NIC of a node has.
func (n Network) checkNICNames(fault faultFunc) {
	n.eachCard(func(path string, c *Card, inBridge bool) {
		switch {
		case udevName.MatchString(c.Name):
			const format = "%.100q picks no NIC: a node has only the kernel's names, such as eth0, and not those " +
				"that systemd or udev gives; pick the NIC by its mac, busPath or driver"
			fault(path+".name", fmt.Errorf(format, c.Name))
		case virtualName.MatchString(c.Name) && (!inBridge || !c.namesPort()):
			const format = "%.100q picks no NIC: it is a name for a bond, a VLAN or a bridge; only a bridge's " +
				"member can be a bond or a VLAN, by its whole name and no other field"
			fault(path+".name", fmt.Errorf(format, c.Name))
		}
	})
}

// checkPortsAreDefined refuses a bridge's member that names a bond or a VLAN which the layer's nodes cannot have.
func (f *File) checkPortsAreDefined(fault faultFunc, l layer, all []layer) {
	if !slices.ContainsFunc(all, func(o layer) bool { return len(o.Network.Bridges) > 0 }) {
		return
	}
	merged := f.Settings(l.node, l.group).Network
	merged.eachCard(func(path string, c *Card, inBridge bool) {
		if _, isDefined := merged.Virtual(*c); isDefined || !inBridge || !c.namesPort() {
			return
		}
		defines := func(o layer) bool {
			_, ok := o.Network.Virtual(*c)
			return ok
		}
		if slices.ContainsFunc(all, func(o layer) bool { return defines(o) && f.mayAddTo(l, o) }) {
			return
		}
		err := fmt.Errorf("no bond or VLAN %s is defined; add it under bonds or vlans, or name a NIC", c.Name)
		if l.Network.Bridges != nil {
			fault(joinPath("network", path)+".name", err)
		} else if slices.ContainsFunc(all, defines) { // or else it is reported where the bridge is
			fault("network", fmt.Errorf("for a bridge that it inherits, %w", err))
		}
	})
}

// mayAddTo reports whether a node with the layer l may have the layer o too, though l does not inherit from it.
// A Node document that names no group leaves that to the token with which the machine joins.
func (f *File) mayAddTo(l, o layer) bool {
	switch {
	case l.node != "":
		return o.group != "" && f.Node(l.node).Group == ""
	case l.group != "":
		return o.node != "" && slices.Contains([]string{"", l.group}, f.Node(o.node).Group)
	}
	return true
}
