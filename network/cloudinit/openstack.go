package cloudinit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keelson-os/keelson/api/config"
)

type openStackLink struct {
	ID        string    `yaml:"id"`
	Type      string    `yaml:"type"`
	MAC       string    `yaml:"ethernet_mac_address"`
	MTU       number    `yaml:"mtu"`
	BondLinks words     `yaml:"bond_links"`
	VLANLink  words     `yaml:"vlan_link"`
	VLANID    number    `yaml:"vlan_id"`
	VLANMAC   string    `yaml:"vlan_mac_address"`
	Other     otherKeys `yaml:",inline"`
}

type openStackNetwork struct {
	Type     string             `yaml:"type"`
	Link     string             `yaml:"link"`
	Address  string             `yaml:"ip_address"`
	Netmask  string             `yaml:"netmask"`
	Gateway  string             `yaml:"gateway"`
	Routes   []v1Route          `yaml:"routes"`
	Services []openStackService `yaml:"services"`
	DNS      words              `yaml:"dns_nameservers"`
	Search   words              `yaml:"dns_search"`
}

type openStackService struct {
	Type    string `yaml:"type"`
	Address string `yaml:"address"`
}

// ParseOpenStack reads a network_data.json, as Nova and Ironic write it.
func ParseOpenStack(data []byte) (network config.Network, ignored []string, err error) {
	var file struct {
		Links    []openStackLink    `yaml:"links"`
		Networks []openStackNetwork `yaml:"networks"`
		Services []openStackService `yaml:"services"`
	}
	if err := Unmarshal(data, &file); err != nil {
		return config.Network{}, nil, err
	}
	var d description
	for _, entry := range file.Links {
		if err := d.add(entry.link()); err != nil {
			return config.Network{}, nil, err
		}
	}
	for _, entry := range file.Networks {
		l := d.find(entry.Link)
		if l == nil {
			return config.Network{}, nil, fmt.Errorf("a network is on the link %.40q, which is not defined", entry.Link)
		}
		if err := d.addOpenStackNetwork(l, entry); err != nil {
			return config.Network{}, nil, fmt.Errorf("%s: %w", l, err)
		}
	}
	d.addServices(file.Services)
	return d.build()
}

// link takes every other type for a NIC: those name what is behind it on the host, such as ovs or tap.
func (entry openStackLink) link() *link {
	l := &link{id: entry.ID, mac: canonicalMAC(cmp.Or(entry.VLANMAC, entry.MAC)), mtu: int(entry.MTU)}
	switch entry.Type {
	case "bond":
		l.kind, l.lower, l.options = bond, entry.BondLinks, entry.Other
		maps.DeleteFunc(l.options, func(key string, _ yaml.Node) bool { return !strings.HasPrefix(key, "bond") })
	case "vlan":
		l.kind, l.lower, l.vlanID = vlan, entry.VLANLink, int(entry.VLANID)
	default:
		l.match = config.Card{MAC: l.mac, Name: entry.ID}
	}
	return l
}

func (d *description) addOpenStackNetwork(l *link, n openStackNetwork) error {
	s := v1Subnet{Type: n.Type, Gateway: n.Gateway, Routes: n.Routes, Nameservers: n.DNS, Search: n.Search}
	switch n.Type {
	case "ipv4_dhcp":
		s.Type = "dhcp4"
	case "ipv4", "static":
		s.Type = "static"
	case "ipv6", "static6":
		s.Type, l.slaac = "static", cmp.Or(l.slaac, new(false))
	case "ipv6_dhcp", "ipv6_dhcpv6-stateful":
		s.Type, l.slaac = "dhcp6", new(true)
		if n.Address != "" { // it is the one that DHCPv6 would give
			s.Type = "static"
		}
	case "ipv6_slaac", "ipv6_dhcpv6-stateless":
		l.slaac = new(true)
		s.Routes = slices.DeleteFunc(s.Routes, func(written v1Route) bool { // the router advertises the default one
			r, err := written.parse()
			return err == nil && r.to.Bits() == 0
		})
	}
	s.Address, s.Netmask = n.Address, n.Netmask
	d.addServices(n.Services)
	return d.addSubnet(l, s)
}

func (d *description) addServices(services []openStackService) {
	for _, s := range services {
		if s.Type == "dns" {
			d.fallback.extend([]string{s.Address}, nil)
		}
	}
}
