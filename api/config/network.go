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
	// Settings for NICs. A NIC that nothing here matches uses DHCP, unless it leads to the machine's own BMC.
	Interfaces []Interface `json:"interfaces,omitzero"`
	// NICs that act as one link.
	Bonds []Bond `json:"bonds,omitzero"`
	// Software switches, through which pods and virtual machines can join the LAN.
	Bridges []Bridge `json:"bridges,omitzero"`
	// Up to 3 name servers' addresses, in place of those from DHCP.
	Nameservers []string `json:"nameservers,omitzero"`
	// Search domains, in place of those from DHCP.
	Search []string `json:"search,omitzero"`
}

// An Interface is a NIC's settings.
type Interface struct {
	Match Card `json:"match"`
	Addressing
	VLANs []VLAN `json:"vlans,omitempty"`
}

// A Bond joins NICs.
type Bond struct {
	// The link's name: `bond` and a number.
	Name string `json:"name"`
	// `active-backup`, the default, or `802.3ad`, `balance-rr`, `balance-xor`, `broadcast`,
	// `balance-tlb` or `balance-alb`.
	Mode string `json:"mode,omitempty"`
	// How often the switch is asked to send LACP's packets: `slow`, the default, is every 30 seconds, and `fast`
	// every second. Only for `802.3ad`.
	LACPRate string `json:"lacpRate,omitempty"`
	// What decides which member sends a packet: `layer2`, the default, or `layer2+3`, `layer3+4`, `encap2+3`,
	// `encap3+4` or `vlan+srcmac`. Only for `802.3ad`, `balance-xor`, `balance-tlb` and `balance-alb`.
	HashPolicy string `json:"hashPolicy,omitempty"`
	// The NICs that it joins. The bond has the hardware address of the first.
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

// Name returns the name of the VLAN's link.
func (v VLAN) Name() string { return fmt.Sprint("vlan", v.ID) }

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

// UsesDHCP reports whether the link asks for a DHCPv4 lease, by its field or by default.
func (a Addressing) UsesDHCP() bool {
	if a.DHCP != nil {
		return *a.DHCP
	}
	return !slices.ContainsFunc(a.Addresses, func(text string) bool { return !strings.Contains(text, ":") })
}

func (h *Host) normalise() {
	for i := range h.Disks {
		disk := &h.Disks[i]
		disk.Name = strings.ToLower(disk.Name)
		disk.Use = cmp.Or(disk.Use, ForVolumes)
	}
	h.Network.eachCard(func(_ string, c *Card, _ bool) { c.normalise() })
	for i := range h.Network.Bonds {
		bond := &h.Network.Bonds[i]
		bond.Mode = cmp.Or(bond.Mode, "active-backup")
	}
	for i, domain := range h.Network.Search {
		h.Network.Search[i] = canonicalDomain(domain)
	}
}

// SuitsFirstRelease reports whether the first release reads these settings as they are meant. It overlooks the fields
// that it does not know, and takes a card that has only such fields to pick any NIC.
func (n Network) SuitsFirstRelease() bool {
	isNewCard := func(c Card) bool { return c.Name != "" || c.Driver != "" }
	isNewInterface := func(i Interface) bool { return isNewCard(i.Match) }
	isNewBond := func(b Bond) bool {
		return b.LACPRate != "" || b.HashPolicy != "" || slices.ContainsFunc(b.Members, isNewCard)
	}
	return len(n.Bridges) == 0 && !slices.ContainsFunc(n.Interfaces, isNewInterface) &&
		!slices.ContainsFunc(n.Bonds, isNewBond)
}

// NewLinkSettings names those that [Network.SuitsFirstRelease] looks for.
const NewLinkSettings = "bridges, lacpRate, hashPolicy, or NICs that are picked by name or driver"

func canonicalDomain(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

// eachLink visits every NIC, bond, bridge and VLAN. vlan is nil for the first three.
func (n Network) eachLink(visit func(path string, a Addressing, vlan *VLAN)) {
	both := func(path string, a Addressing, vlans []VLAN) {
		visit(path, a, nil)
		for i, v := range vlans {
			visit(itemPath(path+".vlans", i), v.Addressing, &v)
		}
	}
	for i, nic := range n.Interfaces {
		both(itemPath("interfaces", i), nic.Addressing, nic.VLANs)
	}
	for i, bond := range n.Bonds {
		both(itemPath("bonds", i), bond.Addressing, bond.VLANs)
	}
	for i, bridge := range n.Bridges {
		both(itemPath("bridges", i), bridge.Addressing, bridge.VLANs)
	}
}

func (n Network) eachAddress(visit func(path string, p netip.Prefix)) {
	n.eachLink(func(path string, a Addressing, _ *VLAN) {
		for i, text := range a.Addresses {
			if p, err := netip.ParsePrefix(text); err == nil {
				visit(itemPath(path+".addresses", i), p)
			}
		}
	})
}

// Addresses returns the static ones of all links.
func (n Network) Addresses() (all []netip.Addr) {
	n.eachAddress(func(_ string, p netip.Prefix) { all = append(all, p.Addr()) })
	return all
}

func (n Network) check(fault faultFunc) {
	used := usedOnce{}
	for i, nic := range n.Interfaces {
		nic.Match.check(fault.in(itemPath("interfaces", i)+".match"), used)
	}
	for i, bond := range n.Bonds {
		bond.check(fault.in(itemPath("bonds", i)), used)
	}
	for i, bridge := range n.Bridges {
		bridge.check(fault.in(itemPath("bridges", i)), used, n)
	}
	n.eachLink(func(path string, a Addressing, vlan *VLAN) {
		a.check(fault.in(path))
		if vlan != nil {
			fault(path+".id", used.claim(fmt.Sprint("the VLAN ", vlan.ID)))
			fault(path+".id", checkBetween(vlan.ID, 1, 4094))
		}
	})
	for i, server := range n.Nameservers {
		_, err := parseAddress(server)
		fault(itemPath("nameservers", i), err)
	}
	if len(n.Nameservers) > 3 {
		fault("nameservers", errors.New("resolvers read no more than 3"))
	}
	for i, domain := range n.Search {
		fault(itemPath("search", i), checkDomain(domain))
	}
}

// usedOnce has the NICs, names and VLANs that a network has used, none of which it may use again.
type usedOnce map[string]bool

func (u usedOnce) claim(what string) error {
	if u[what] {
		return fmt.Errorf("%s is used twice", what)
	}
	u[what] = true
	return nil
}

func (b Bond) check(fault faultFunc, used usedOnce) {
	modes := []string{
		"active-backup",
		"802.3ad",
		"balance-rr",
		"balance-xor",
		"broadcast",
		"balance-tlb",
		"balance-alb",
	}
	fault("name", used.claim("the name "+b.Name))
	fault("name", checkPattern(b.Name, `bond\d{1,4}`, "a name such as bond0"))
	fault("mode", checkOneOf(b.Mode, modes...))
	if b.LACPRate != "" {
		fault("lacpRate", checkOneOf(b.LACPRate, "slow", "fast"))
		fault("lacpRate", b.checkModeIs("802.3ad"))
	}
	if b.HashPolicy != "" {
		policies := []string{"layer2", "layer2+3", "layer3+4", "encap2+3", "encap3+4", "vlan+srcmac"}
		fault("hashPolicy", checkOneOf(b.HashPolicy, policies...))
		fault("hashPolicy", b.checkModeIs("802.3ad", "balance-xor", "balance-tlb", "balance-alb"))
	}
	if len(b.Members) == 0 {
		fault("", errors.New("it has no members"))
	}
	for i, member := range b.Members {
		member.check(fault.in(itemPath("members", i)), used)
	}
}

func (b Bond) checkModeIs(modes ...string) error {
	if !slices.Contains(modes, b.Mode) {
		return fmt.Errorf("it has no effect in the mode %s; set the mode to %s", b.Mode, strings.Join(modes, " or "))
	}
	return nil
}

func (a Addressing) check(fault faultFunc) {
	for i, text := range a.Addresses {
		fault(itemPath("addresses", i), checkStaticAddress(text))
	}
	if a.Gateway != "" {
		_, err := parseAddress(a.Gateway)
		fault("gateway", err)
	}
	for i, route := range a.Routes {
		route.check(fault.in(itemPath("routes", i)))
	}
	if a.MTU != 0 {
		fault("mtu", checkBetween(a.MTU, 1280, 65535))
	}
}

func checkStaticAddress(text string) error {
	if !strings.Contains(text, "/") {
		return fmt.Errorf("%q lacks a prefix length such as /24", text)
	}
	p, err := netip.ParsePrefix(text)
	if err != nil || !p.Addr().IsGlobalUnicast() || p.Addr().Is4In6() || p.Bits() == 0 {
		return fmt.Errorf("%q is not a unicast address with a prefix length", text)
	}
	return nil
}

func (r Route) check(fault faultFunc) {
	to, err := parseRange(r.To, anyLength())
	fault("to", err)
	fault("metric", checkBetween(r.Metric, 0, 1<<30))
	if r.Via == "" {
		return
	}
	via, err := parseAddress(r.Via)
	fault("via", err)
	if via.IsValid() && to.IsValid() && via.Is4() != to.Addr().Is4() {
		fault("via", fmt.Errorf("%s is of another family than %s", via, to))
	}
}
