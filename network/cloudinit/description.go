package cloudinit

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
)

// A description is what a file says, whatever its format.
type description struct {
	links []*link
	// resolver has what the file asks for. fallback has what a platform writes unasked: Proxmox its host's own
	// settings, and Nova those of all subnets. It is only for a machine that does not get its own from DHCP.
	resolver
	fallback resolver
	ignored  []string
}

type resolver struct{ nameservers, search []string }

func (r *resolver) extend(nameservers, search []string) {
	r.nameservers, r.search = append(r.nameservers, nameservers...), append(r.search, search...)
}

type kind int

const (
	nic kind = iota
	bond
	bridge
	vlan
)

// A link is known to the others by its id, which need not be a name that a node could give it.
type link struct {
	id   string
	kind kind
	// match picks a NIC, perhaps by a name that only udev gives.
	match config.Card
	// mac is the hardware address that the link is to have.
	mac string
	// lower has the ids of the members, or of the link that a VLAN is on.
	lower  []string
	vlanID int
	// options are those of a bond or a bridge.
	options otherKeys

	dhcp      bool
	slaac     *bool
	mtu       int
	addresses []netip.Prefix
	routes    []route
}

func (l *link) String() string { return fmt.Sprintf("%.40q", l.id) }

func (d *description) find(id string) *link {
	if i := slices.IndexFunc(d.links, func(l *link) bool { return l.id == id }); i >= 0 {
		return d.links[i]
	}
	return nil
}

func (d *description) add(l *link) error {
	switch {
	case l.id == "":
		return fmt.Errorf("link number %d has no name", len(d.links)+1)
	case d.find(l.id) != nil:
		return fmt.Errorf("%s is defined twice", l)
	case len(d.links) == maxList:
		return fmt.Errorf("it has more than %d links", maxList)
	}
	d.links = append(d.links, l)
	return nil
}

// nicNamed returns the link with that name, and adds a NIC if there is none. An alias such as eth0:1 means eth0.
func (d *description) nicNamed(name string) (*link, error) {
	if l := d.find(name); l != nil {
		return l, nil
	}
	name, _, _ = strings.Cut(name, ":")
	if l := d.find(name); l != nil {
		return l, nil
	}
	l := &link{id: name, match: config.Card{Name: name}}
	return l, d.add(l)
}

// maxIgnored is the most lines that a file gives, and one more says that there are others.
const maxIgnored = 16

func (d *description) ignore(line string) {
	switch {
	case slices.Contains(d.ignored, line):
	case len(d.ignored) < maxIgnored:
		d.ignored = append(d.ignored, line)
	case len(d.ignored) == maxIgnored:
		d.ignored = append(d.ignored, "further network settings")
	}
}

// ignoreKeys names the keys that nothing has read, except those that ask nothing of a node.
func (d *description) ignoreKeys(of string, keys otherKeys, harmless ...string) {
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if !slices.Contains(harmless, key) {
			d.ignore(fmt.Sprintf("the setting %.40q of %s", key, of))
		}
	}
}

func (d *description) ignoreDHCPv6(l *link) {
	d.ignore(fmt.Sprintf("DHCPv6 on %s: a node takes only static IPv6 addresses and those of SLAAC", l))
}
