package cloudinit

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/keelson-os/keelson/api/config"
)

// A v2Link is in netplan's format.
type v2Link struct {
	Match       *v2Match    `yaml:"match"`
	MAC         string      `yaml:"macaddress"`
	MTU         number      `yaml:"mtu"`
	DHCP4       toggle      `yaml:"dhcp4"`
	DHCP6       toggle      `yaml:"dhcp6"`
	AcceptRA    toggle      `yaml:"accept-ra"`
	Addresses   []v2Address `yaml:"addresses"`
	Gateway4    string      `yaml:"gateway4"`
	Gateway6    string      `yaml:"gateway6"`
	Routes      []v2Route   `yaml:"routes"`
	Nameservers struct {
		Addresses words     `yaml:"addresses"`
		Search    words     `yaml:"search"`
		Other     otherKeys `yaml:",inline"`
	} `yaml:"nameservers"`
	Interfaces words     `yaml:"interfaces"`
	Parameters otherKeys `yaml:"parameters"`
	Link       words     `yaml:"link"`
	ID         number    `yaml:"id"`
	Other      otherKeys `yaml:",inline"`
}

type v2Match struct {
	MAC    string    `yaml:"macaddress"`
	Name   string    `yaml:"name"`
	Driver words     `yaml:"driver"`
	Other  otherKeys `yaml:",inline"`
}

// A v2Address may be the key of a mapping, which has its label and its lifetime.
type v2Address string

func (a *v2Address) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.MappingNode && len(node.Content) == 2 {
		node = node.Content[0]
	}
	return node.Decode((*string)(a))
}

type v2Route struct {
	To     string    `yaml:"to"`
	Via    string    `yaml:"via"`
	Metric number    `yaml:"metric"`
	Table  string    `yaml:"table"`
	Type   string    `yaml:"type"`
	Other  otherKeys `yaml:",inline"`
}

func (d *description) readV2(root *yaml.Node) error {
	var file struct {
		Ethernets map[string]v2Link `yaml:"ethernets"`
		Bonds     map[string]v2Link `yaml:"bonds"`
		Bridges   map[string]v2Link `yaml:"bridges"`
		VLANs     map[string]v2Link `yaml:"vlans"`
		Other     otherKeys         `yaml:",inline"`
	}
	if err := decode(root, &file); err != nil {
		return err
	}
	d.ignoreKeys("version 2", file.Other, "version", "renderer")
	if _, ok := file.Ethernets["lo"]; ok {
		d.ignore(`the settings of "lo"`)
		delete(file.Ethernets, "lo")
	}
	byKind := []map[string]v2Link{nic: file.Ethernets, bond: file.Bonds, bridge: file.Bridges, vlan: file.VLANs}
	for k, entries := range byKind {
		for _, id := range slices.Sorted(maps.Keys(entries)) {
			l := &link{id: id, kind: kind(k)}
			if err := d.add(l); err != nil {
				return err
			}
			if err := d.readV2Link(l, entries[id]); err != nil {
				return fmt.Errorf("%s: %w", l, err)
			}
		}
	}
	return nil
}

func (d *description) readV2Link(l *link, entry v2Link) (err error) {
	if l.kind == nic {
		if l.match, err = entry.Match.card(l.id); err != nil {
			return err
		}
	}
	l.mac, l.mtu = canonicalMAC(entry.MAC), int(entry.MTU)
	l.lower, l.vlanID, l.options = slices.Concat(entry.Interfaces, entry.Link), int(entry.ID), entry.Parameters
	l.dhcp, l.slaac = entry.DHCP4.isOn(), entry.AcceptRA.value
	if entry.DHCP6.isOn() {
		d.ignoreDHCPv6(l)
	}
	d.ignoreKeys(l.String(), entry.Other, "set-name", "optional", "renderer", "critical")
	d.ignoreKeys("the nameservers of "+l.String(), entry.Nameservers.Other)
	d.extend(entry.Nameservers.Addresses, entry.Nameservers.Search)
	for _, text := range entry.Addresses {
		p, err := parsePrefix(string(text), "", -1, -1)
		if err != nil {
			return err
		}
		d.addAddress(l, p)
	}
	for _, gateway := range []string{entry.Gateway4, entry.Gateway6} {
		if err := l.addGateway(gateway, 0); err != nil {
			return err
		}
	}
	return d.addV2Routes(l, entry.Routes)
}

func (d *description) addV2Routes(l *link, routes []v2Route) error {
	const mainTable = "254"
	for _, written := range routes {
		r, err := parseRoute(written.To, "", written.Via, written.Metric)
		if err != nil {
			return err
		}
		if written.Table != "" && written.Table != mainTable || written.Type != "" && written.Type != "unicast" {
			d.ignore(fmt.Sprintf("the route of %s to %s, which has a table or a type", l, r.to))
			continue
		}
		d.ignoreKeys("a route of "+l.String(), written.Other, "on-link", "scope") // a node works those out
		l.addRoute(r)
	}
	return nil
}

// card goes by the entry's id if it has no match.
func (m *v2Match) card(id string) (config.Card, error) {
	switch {
	case m == nil:
		return config.Card{Name: id}, nil
	case m.MAC != "":
		return config.Card{MAC: canonicalMAC(m.MAC)}, nil
	case len(m.Other) > 0 || len(m.Driver) > 1:
		return config.Card{}, errors.New("its match can have only a macaddress, a name and one driver")
	case m.Name == "" && len(m.Driver) == 0:
		return config.Card{Name: anyNIC}, nil
	}
	return config.Card{Name: m.Name, Driver: strings.Join(m.Driver, "")}, nil
}
