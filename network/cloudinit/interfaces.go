package cloudinit

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/keelson-os/keelson/api/config"
)

// A stanza is one "iface" of Debian's interfaces(5).
type stanza struct {
	name, mac string
	mtu       int
	v1Subnet
}

// ParseInterfaces reads NICs' settings in the format of Debian's /etc/network/interfaces, which Proxmox puts on a
// config drive, and an old meta-data has as "network-interfaces".
func ParseInterfaces(data []byte) (network config.Network, ignored []string, err error) {
	text, err := toText(data)
	if err != nil {
		return config.Network{}, nil, err
	}
	var d description
	stanzas := []*stanza{{name: "lo"}} // for what comes before the first
	for i, line := range strings.Split(string(text), "\n") {
		fields := strings.Fields(line)
		if len(fields) == 0 || strings.HasPrefix(fields[0], "#") {
			continue
		}
		if fields[0] == "iface" {
			stanzas = append(stanzas, &stanza{})
		}
		if err := d.readLine(stanzas[len(stanzas)-1], fields[0], fields[1:]); err != nil {
			return config.Network{}, nil, fmt.Errorf("line %d: %w", i+1, err)
		}
	}
	for _, s := range stanzas {
		if err := d.addStanza(s); err != nil {
			return config.Network{}, nil, fmt.Errorf("%.40q: %w", s.name, err)
		}
	}
	return d.build()
}

func (d *description) readLine(s *stanza, key string, values []string) (err error) {
	if len(values) == 0 {
		return fmt.Errorf("%.40q has no value", key)
	}
	key = strings.ReplaceAll(key, "_", "-")
	dns := &d.resolver
	if s.name == "lo" {
		dns = &d.fallback
	}
	switch family, _, _ := strings.Cut(key, "-"); {
	case key == "iface":
		return s.begin(values)
	case key == "address":
		s.Address = values[0]
	case key == "netmask":
		s.Netmask = values[0]
	case key == "gateway":
		s.Gateway = values[0]
	case key == "hwaddress": // its class, "ether", may come first
		s.mac = canonicalMAC(values[len(values)-1])
	case key == "mtu":
		if s.mtu, err = strconv.Atoi(values[0]); err != nil {
			return fmt.Errorf("the mtu %.40q is not a whole number", values[0])
		}
	case key == "dns-nameservers":
		dns.extend(values, nil)
	case key == "dns-search":
		dns.extend(nil, values)
	case family == "bond" || family == "bridge" || family == "vlan":
		return errors.New("bonds, bridges and VLANs need a network-config of version 1 or 2")
	case key != "auto" && key != "broadcast" && key != "network" && family != "allow":
		d.ignore(fmt.Sprintf("the setting %.40q of %.40q", key, s.name))
	}
	return nil
}

func (s *stanza) begin(values []string) error {
	if len(values) < 3 {
		return errors.New("iface needs a name, a family and a method")
	}
	s.name, s.Type = values[0], values[2]
	if types := map[string]string{"dhcp": "dhcp6", "auto": "ipv6_slaac"}; values[1] == "inet6" && types[s.Type] != "" {
		s.Type = types[s.Type]
	}
	return nil
}

func (d *description) addStanza(s *stanza) error {
	if s.name == "lo" {
		return nil
	}
	l, err := d.nicNamed(s.name)
	if err != nil {
		return err
	}
	l.match.MAC, l.mtu = cmp.Or(s.mac, l.match.MAC), cmp.Or(s.mtu, l.mtu)
	return d.addSubnet(l, s.v1Subnet)
}
