package cloudinit

import (
	"cmp"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/network/ranges"
)

// A builder knows how the links of a description are stacked.
type builder struct {
	*description
	lower    map[*link][]*link
	isMember map[*link]bool
	names    map[*link]string
}

func (d *description) build() (config.Network, []string, error) {
	b := builder{description: d, lower: map[*link][]*link{}, isMember: map[*link]bool{}}
	network, err := b.network()
	if err != nil {
		return config.Network{}, nil, onOneLine(err)
	}
	return network, d.ignored, nil
}

func (b *builder) network() (n config.Network, err error) {
	b.links = slices.DeleteFunc(b.links, func(l *link) bool {
		isEmptyBridge := l.kind == bridge && len(l.lower) == 0
		if isEmptyBridge {
			b.ignore(fmt.Sprintf("the bridge %s, which has no members", l))
		}
		return isEmptyBridge
	})
	for _, l := range b.links {
		if l.kind == nic {
			continue
		}
		if err := b.resolve(l); err != nil {
			return n, err
		}
	}
	b.names = b.virtualNames()
	b.ensureIPv4()
	for _, l := range b.links {
		if err := b.addTo(&n, l); err != nil {
			return n, err
		}
	}
	if slices.ContainsFunc(b.links, (*link).hasStaticIPv4) {
		b.extend(b.fallback.nameservers, b.fallback.search)
	}
	n.Nameservers, n.Search = b.usableNameservers(), b.searchDomains()
	return n, n.Check()
}

// ensureIPv4 keeps DHCP on where a file gives only IPv6, with which no node can start.
func (b *builder) ensureIPv4() {
	if slices.ContainsFunc(b.links, (*link).hasIPv4) {
		return
	}
	for _, l := range b.links {
		l.dhcp = !b.isMember[l]
		b.ignore("that no link is to have an IPv4 address: a node needs one, and asks by DHCP")
	}
}

func (b *builder) addTo(n *config.Network, l *link) (err error) {
	if own := b.ownMAC(l); l.mac != "" && l.mac != own {
		b.ignore(fmt.Sprintf("the MAC address %.40q for %s: a link has that of its first NIC", l.mac, l))
	}
	if b.isMember[l] && (l.dhcp || len(l.addresses)+len(l.routes) > 0) {
		b.ignore(fmt.Sprintf("the addresses and routes of %s, which is a member of a bond or a bridge", l))
	}
	addressing, vlans := b.addressing(l), b.vlansOn(l)
	switch l.kind {
	case nic:
		// An entry would make a fault of a NIC that has been taken away, so there is none without need.
		if b.isMember[l] || reflect.DeepEqual(addressing, config.Addressing{}) && len(vlans) == 0 {
			return nil
		}
		entry := config.Interface{Addressing: addressing, VLANs: vlans}
		entry.Match, err = b.card(l)
		n.Interfaces = append(n.Interfaces, entry)
	case bond:
		entry := b.bond(l)
		entry.Name, entry.Addressing, entry.VLANs = b.names[l], addressing, vlans
		entry.Members, err = b.members(l)
		n.Bonds = append(n.Bonds, entry)
	case bridge:
		var entry config.Bridge
		if entry, err = b.bridge(l); err != nil {
			return err
		}
		entry.Name, entry.Addressing, entry.VLANs = b.names[l], addressing, vlans
		entry.Members, err = b.members(l)
		n.Bridges = append(n.Bridges, entry)
	case vlan: // it is under the link that it is on
	}
	return err
}

// addressing leaves out what is the default on a node.
func (b *builder) addressing(l *link) config.Addressing {
	a := config.Addressing{MTU: l.mtu}
	if l.kind == bridge && a.MTU == 0 { // the kernel would give it that of its smallest port
		a.MTU = slices.MinFunc(b.lower[l], func(x, y *link) int { return cmp.Compare(x.mtu, y.mtu) }).mtu
	}
	if b.isMember[l] {
		return a
	}
	a.Addresses = ranges.Strings(l.addresses)
	if l.dhcp == l.hasStaticIPv4() {
		a.DHCP = new(l.dhcp)
	}
	if l.slaac != nil && !*l.slaac {
		a.SLAAC = l.slaac
	}
	for _, r := range l.routes {
		entry := config.Route{To: r.to.String(), Metric: b.metric(r)}
		if r.via.IsValid() {
			entry.Via = r.via.String()
		}
		if entry.To == "0.0.0.0/0" && entry.Via != "" && entry.Metric == 0 && r.via.Is4() {
			a.Gateway = entry.Via
		} else {
			a.Routes = append(a.Routes, entry)
		}
	}
	return a
}

// metric spells out the kernel's default where another route to the same range has a metric, since a node's default
// would put the two in another order.
func (b *builder) metric(r route) int {
	isRanked := func(o route) bool { return o.to == r.to && o.metric != 0 }
	hasRanked := func(l *link) bool { return slices.ContainsFunc(l.routes, isRanked) }
	switch {
	case r.metric != 0 || !slices.ContainsFunc(b.links, hasRanked):
		return r.metric
	case r.to.Addr().Is4():
		return 1
	}
	return 1024
}

// usableNameservers returns the first three, since resolvers read no more. Proxmox passes on those of its host, which
// may be on that host's loopback.
func (d *description) usableNameservers() (servers []string) {
	for _, text := range d.nameservers {
		address, err := netip.ParseAddr(text)
		canBeAsked := address.IsGlobalUnicast() || address.Is4() && address.IsLinkLocalUnicast()
		if err != nil || !canBeAsked {
			d.ignore(fmt.Sprintf("the name server %.60q, which is no address that a node could ask", text))
		} else if len(servers) < 3 && !slices.Contains(servers, address.String()) {
			servers = append(servers, address.String())
		}
	}
	return servers
}

func (d *description) searchDomains() (domains []string) {
	for _, text := range d.search {
		domain := strings.ToLower(strings.TrimSuffix(text, "."))
		switch {
		case domain == "" || slices.Contains(domains, domain):
		case config.Network{Search: []string{domain}}.Check() != nil:
			d.ignore(fmt.Sprintf("the search domain %.60q, which is no domain name", text))
		default:
			domains = append(domains, domain)
		}
	}
	return domains
}
