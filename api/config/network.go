package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Network configures a machine's links.
type Network struct {
	// Network cards. One that nothing here matches uses DHCP.
	Interfaces []Interface `json:"interfaces,omitzero"`
	// Cards that act as one link.
	Bonds []Bond `json:"bonds,omitzero"`
	// Up to 3 name servers' addresses, in place of those from DHCP.
	Nameservers []string `json:"nameservers,omitzero"`
	// Search domains, in place of those from DHCP.
	Search []string `json:"search,omitzero"`
}

// A Card picks one network card.
type Card struct {
	// The card's own hardware address.
	MAC string `json:"mac,omitempty"`
	// Where it is plugged in, such as `0000:03:00.0`, as `keelson inspect links` shows it.
	BusPath string `json:"busPath,omitempty"`
}

func (c Card) String() string { return strings.TrimSpace(c.MAC + " " + c.BusPath) }

// An Interface is a card's settings.
type Interface struct {
	Match Card `json:"match"`
	Addressing
	VLANs []VLAN `json:"vlans,omitempty"`
}

// A Bond joins cards.
type Bond struct {
	// The link's name: `bond` and a number.
	Name string `json:"name"`
	// `active-backup`, the default, or `802.3ad`, `balance-rr`, `balance-xor`, `broadcast`, `balance-tlb` or `balance-alb`.
	Mode string `json:"mode,omitempty"`
	// The bond has the hardware address of the first.
	Members []Card `json:"members"`
	Addressing
	VLANs []VLAN `json:"vlans,omitempty"`
}

// A VLAN is a tagged link.
type VLAN struct {
	// From 1 to 4094, and on one link only. Its link is named `vlan` and this number.
	ID int `json:"id"`
	Addressing
}

// Addressing is what any link can have.
type Addressing struct {
	// Static addresses with their prefix lengths, of either family. Only in a Node document.
	Addresses []string `json:"addresses,omitempty"`
	// The next hop of the default route, which may lie outside the link's subnet.
	// Give the other family's in `routes`.
	Gateway string  `json:"gateway,omitempty"`
	Routes  []Route `json:"routes,omitempty"`
	// DHCPv4. It is on by default, unless there is a static IPv4 address.
	DHCP *bool `json:"dhcp,omitempty"`
	// IPv6 addresses and routes from routers' advertisements. It is on by default.
	SLAAC *bool `json:"slaac,omitempty"`
	// From 1280 to 65535. By default the one from DHCP, or else the link's own.
	MTU int `json:"mtu,omitempty"`
}

// A Route leads to a range.
type Route struct {
	// A range, such as `198.51.100.0/24` or `::/0`.
	To string `json:"to"`
	// The next hop. Without one, the range is on the link.
	Via string `json:"via,omitempty"`
	// From 1; the lowest wins. By default it wins over DHCP's.
	Metric int `json:"metric,omitempty"`
}

// UsesDHCP applies the default.
func (a Addressing) UsesDHCP() bool {
	if a.DHCP != nil {
		return *a.DHCP
	}
	return !slices.ContainsFunc(a.Addresses, func(text string) bool { return !strings.Contains(text, ":") })
}

func (h *Host) normalise() {
	for i, d := range h.Disks {
		h.Disks[i].Name, h.Disks[i].Use = strings.ToLower(d.Name), cmp.Or(d.Use, ForVolumes)
	}
	card := func(c *Card) { c.MAC, c.BusPath = usualMAC(c.MAC), strings.ToLower(c.BusPath) }
	for i := range h.Network.Interfaces {
		card(&h.Network.Interfaces[i].Match)
	}
	for i := range h.Network.Bonds {
		bond := &h.Network.Bonds[i]
		if bond.Mode == "" {
			bond.Mode = "active-backup"
		}
		for j := range bond.Members {
			card(&bond.Members[j])
		}
	}
	for i, domain := range h.Network.Search {
		h.Network.Search[i] = usualDomain(domain)
	}
}

func usualDomain(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

// eachLink passes nil for a link that is no VLAN.
func (n Network) eachLink(visit func(path string, a Addressing, vlan *VLAN)) {
	both := func(path string, a Addressing, vlans []VLAN) {
		visit(path, a, nil)
		for i, v := range vlans {
			visit(item(path+".vlans", i), v.Addressing, &v)
		}
	}
	for i, card := range n.Interfaces {
		both(item("interfaces", i), card.Addressing, card.VLANs)
	}
	for i, bond := range n.Bonds {
		both(item("bonds", i), bond.Addressing, bond.VLANs)
	}
}

func (n Network) eachAddress(visit func(path string, p netip.Prefix)) {
	n.eachLink(func(path string, a Addressing, _ *VLAN) {
		for i, text := range a.Addresses {
			if p, err := netip.ParsePrefix(text); err == nil {
				visit(item(path+".addresses", i), p)
			}
		}
	})
}

// Addresses returns the static ones of all links.
func (n Network) Addresses() (all []netip.Addr) {
	n.eachAddress(func(_ string, p netip.Prefix) { all = append(all, p.Addr()) })
	return all
}

func (n Network) check(fault faults) {
	used := map[string]bool{}
	once := func(path, what string) {
		if used[what] {
			fault(path, fmt.Errorf("%s is used twice", what))
		}
		used[what] = true
	}
	card := func(path string, c Card) {
		once(path, "the card "+c.String())
		if fault(path+".mac", checkMAC(c.MAC)); c == (Card{}) {
			fault(path, errors.New("it needs a mac or a busPath"))
		}
	}
	for i, c := range n.Interfaces {
		card(item("interfaces", i)+".match", c.Match)
	}
	for i, bond := range n.Bonds {
		path := item("bonds", i)
		once(path+".name", "the name "+bond.Name)
		fault(path+".name", matches(bond.Name, `bond\d{1,4}`, "a name such as bond0"))
		fault(
			path+".mode",
			oneOf(
				bond.Mode,
				"active-backup",
				"802.3ad",
				"balance-rr",
				"balance-xor",
				"broadcast",
				"balance-tlb",
				"balance-alb",
			),
		)
		if len(bond.Members) == 0 {
			fault(path, errors.New("it has no members"))
		}
		for j, member := range bond.Members {
			card(item(path+".members", j), member)
		}
	}
	n.eachLink(func(path string, a Addressing, vlan *VLAN) {
		if a.check(fault.in(path)); vlan != nil {
			once(path+".id", fmt.Sprint("the VLAN ", vlan.ID))
			fault(path+".id", between(vlan.ID, 1, 4094))
		}
	})
	for i, server := range n.Nameservers {
		_, err := parseAddress(server)
		fault(item("nameservers", i), err)
	}
	if len(n.Nameservers) > 3 {
		fault("nameservers", errors.New("resolvers read no more than 3"))
	}
	for i, domain := range n.Search {
		fault(item("search", i), checkDomain(domain))
	}
}

func between(value, least, most int) error {
	if value < least || value > most {
		return fmt.Errorf("is %d, and must be from %d to %d", value, least, most)
	}
	return nil
}

func (a Addressing) check(fault faults) {
	for i, text := range a.Addresses {
		if p, err := netip.ParsePrefix(text); !strings.Contains(text, "/") {
			fault(item("addresses", i), fmt.Errorf("%q lacks a prefix length such as /24", text))
		} else if err != nil || !p.Addr().IsGlobalUnicast() || p.Addr().Is4In6() || p.Bits() == 0 {
			fault(item("addresses", i), fmt.Errorf("%q is not a unicast address with a prefix length", text))
		}
	}
	if _, err := parseAddress(a.Gateway); a.Gateway != "" {
		fault("gateway", err)
	}
	for i, r := range a.Routes {
		to, err := parseRange(r.To, lengths{0, 32, 0, 128})
		fault(item("routes", i)+".to", err)
		fault(item("routes", i)+".metric", between(r.Metric, 0, 1<<30))
		if via, err := parseAddress(r.Via); r.Via != "" && err != nil {
			fault(item("routes", i)+".via", err)
		} else if via.IsValid() && to.IsValid() && via.Is4() != to.Addr().Is4() {
			fault(item("routes", i)+".via", fmt.Errorf("%s is of another family than %s", via, to))
		}
	}
	if a.MTU != 0 {
		fault("mtu", between(a.MTU, 1280, 65535))
	}
}
