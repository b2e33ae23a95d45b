package cloudinit

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/network/ranges"
)

type v1Link struct {
	Name             string     `yaml:"name"`
	MAC              string     `yaml:"mac_address"`
	MTU              number     `yaml:"mtu"`
	AcceptRA         toggle     `yaml:"accept-ra"`
	Subnets          []v1Subnet `yaml:"subnets"`
	BondInterfaces   words      `yaml:"bond_interfaces"`
	BridgeInterfaces words      `yaml:"bridge_interfaces"`
	VLANLink         words      `yaml:"vlan_link"`
	VLANID           number     `yaml:"vlan_id"`
	Params           otherKeys  `yaml:"params"`
	Other            otherKeys  `yaml:",inline"`
}

type v1Subnet struct {
	Type        string    `yaml:"type"`
	Control     string    `yaml:"control"`
	Address     string    `yaml:"address"`
	Netmask     string    `yaml:"netmask"`
	Prefix      string    `yaml:"prefix"`
	Gateway     string    `yaml:"gateway"`
	Metric      number    `yaml:"metric"`
	Nameservers words     `yaml:"dns_nameservers"`
	Search      words     `yaml:"dns_search"`
	Routes      []v1Route `yaml:"routes"`
	Other       otherKeys `yaml:",inline"`
}

type v1Route struct {
	Destination string `yaml:"destination"`
	Network     string `yaml:"network"`
	Netmask     string `yaml:"netmask"`
	Prefix      string `yaml:"prefix"`
	Gateway     string `yaml:"gateway"`
	Metric      number `yaml:"metric"`
}

func (r v1Route) parse() (route, error) {
	return parseRoute(cmp.Or(r.Destination, r.Network), cmp.Or(r.Prefix, r.Netmask), r.Gateway, r.Metric)
}

func (d *description) readV1(root *yaml.Node) error {
	var file struct {
		Config []yaml.Node `yaml:"config"`
		Other  otherKeys   `yaml:",inline"`
	}
	if err := decode(root, &file); err != nil {
		return err
	}
	if len(file.Config) > maxList {
		return fmt.Errorf("its config has more than %d entries", maxList)
	}
	d.ignoreKeys("version 1", file.Other, "version")
	var routes []v1Route
	for _, node := range file.Config {
		var entry struct {
			Type    string `yaml:"type"`
			Address words  `yaml:"address"`
			Search  words  `yaml:"search"`
			v1Route `yaml:",inline"`
		}
		if err := decode(&node, &entry); err != nil {
			return err
		}
		kinds := map[string]kind{"physical": nic, "bond": bond, "bridge": bridge, "vlan": vlan}
		switch k, isLink := kinds[entry.Type]; {
		case isLink:
			if err := d.readV1Link(k, &node); err != nil {
				return err
			}
		case entry.Type == "nameserver":
			d.fallback.extend(entry.Address, entry.Search)
		case entry.Type == "route":
			routes = append(routes, entry.v1Route)
		case entry.Type == "infiniband":
			d.ignore("links of the type infiniband")
		case entry.Type != "loopback":
			return fmt.Errorf("line %d: the type %.40q is unknown", node.Line, entry.Type)
		}
	}
	return d.placeRoutes(routes)
}

func (d *description) readV1Link(k kind, node *yaml.Node) error {
	var entry v1Link
	if err := decode(node, &entry); err != nil {
		return err
	}
	l := &link{
		id:      cmp.Or(entry.Name, entry.MAC),
		kind:    k,
		mac:     canonicalMAC(entry.MAC),
		lower:   slices.Concat(entry.BondInterfaces, entry.BridgeInterfaces, entry.VLANLink),
		vlanID:  int(entry.VLANID),
		options: entry.Params,
		slaac:   entry.AcceptRA.value,
		mtu:     int(entry.MTU),
	}
	if k == nic {
		l.match = config.Card{MAC: l.mac, Name: entry.Name}
	}
	var err error
	if k == nic && entry.MAC == "" && strings.Contains(entry.Name, ":") {
		l, err = d.nicNamed(entry.Name)
	} else {
		err = d.add(l)
	}
	if err != nil {
		return err
	}
	d.ignoreKeys(l.String(), entry.Other, "type", "id", "optional", "keep_configuration")
	for _, subnet := range entry.Subnets {
		if err := d.addSubnet(l, subnet); err != nil {
			return fmt.Errorf("%s: %w", l, err)
		}
	}
	return nil
}

func (d *description) addSubnet(l *link, s v1Subnet) error {
	if s.Control == "manual" { // it waits for a command, which nobody gives on a node
		return nil
	}
	if s.Type == "" && s.Address != "" {
		s.Type = "static"
	}
	switch s.Type {
	case "dhcp", "dhcp4":
		l.dhcp = true
		if s.Metric != 0 {
			d.ignore(fmt.Sprintf("the metric for DHCP's routes on %s", l))
		}
	case "static", "static6":
		p, err := parsePrefix(s.Address, cmp.Or(s.Prefix, s.Netmask), 24, 64) // cloud-init's defaults
		if err != nil {
			return err
		}
		d.addAddress(l, p)
	case "dhcp6", "ipv6_dhcpv6-stateful":
		d.ignoreDHCPv6(l)
	case "ipv6_slaac", "ipv6_dhcpv6-stateless", "manual":
	default:
		return fmt.Errorf("the subnet's type %.40q is unknown", s.Type)
	}
	d.ignoreKeys(l.String(), s.Other, "ipv4", "ipv6", "broadcast", "network", "scope")
	d.extend(s.Nameservers, s.Search)
	if err := l.addGateway(s.Gateway, s.Metric); err != nil {
		return err
	}
	for _, written := range s.Routes {
		written.Metric = cmp.Or(written.Metric, s.Metric)
		r, err := written.parse()
		if err != nil {
			return err
		}
		l.addRoute(r)
	}
	return nil
}

// placeRoutes gives each route that names no link to the one that reaches its gateway.
func (d *description) placeRoutes(routes []v1Route) error {
	for _, written := range routes {
		r, err := written.parse()
		if err != nil {
			return err
		}
		if l := d.linkTo(r.via); l != nil {
			l.addRoute(r)
		} else {
			d.ignore(fmt.Sprintf("the route to %s: put it under the subnet that has its gateway", r.to))
		}
	}
	return nil
}

// linkTo returns the link whose subnet has the address, or else the only one that gets addresses, or nil.
func (d *description) linkTo(address netip.Addr) *link {
	var addressed []*link
	for _, l := range d.links {
		if ranges.Contain(l.addresses, address) {
			return l
		}
		if l.dhcp || len(l.addresses) > 0 {
			addressed = append(addressed, l)
		}
	}
	if len(addressed) != 1 {
		return nil
	}
	return addressed[0]
}
