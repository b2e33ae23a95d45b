package cloudinit

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/keelson-os/keelson/api/config"
)

// anyNIC matches every name that the kernel gives.
const anyNIC = "eth*"

// card returns what picks a NIC on a node, which has only the kernel's names. Most of systemd's names say where the
// NIC is: see systemd.net-naming-scheme(7).
func (d *description) card(l *link) (config.Card, error) {
	card := l.match
	named := func(pattern string) []string {
		return regexp.MustCompile("^" + pattern + "$").FindStringSubmatch(l.match.Name)
	}
	isOnlyNIC := !slices.ContainsFunc(d.links, func(o *link) bool { return o != l && o.kind == nic })
	if card.MAC != "" {
		return config.Card{MAC: card.MAC}, nil
	}
	if card.Name == "" || named(`(eth\d+|(eth\d*|e)?[*?\[].*)`) != nil {
		return card, nil
	}
	if named(`en[a-zX]?\*`) != nil || named(`en\[[a-z]+\]\*`) != nil {
		card.Name = anyNIC
		return card, nil
	}
	if parts := named(`enx([0-9a-f]{4})([0-9a-f]{4})([0-9a-f]{4})`); parts != nil {
		return config.Card{MAC: canonicalMAC(strings.Join(parts[1:], "."))}, nil
	}
	if parts := named(`en(?:P(\d{1,5}))?p(\d{1,3})s(\d{1,2})(?:f([0-7]))?(?:np\d)?`); parts != nil {
		return atPCI(parts[1], parts[2], parts[3], parts[4]), nil
	}
	if isOnlyNIC && named(`(bond|br|vlan|.*\.).*`) == nil { // those are the names of virtual links
		const format = "the name %.40q, which no NIC has on a node: the first NIC takes its place; give its MAC address"
		d.ignore(fmt.Sprintf(format, card.Name))
		card.Name = anyNIC
		return card, nil
	}
	// QEMU numbers a slot after its place on the first bus. If the NIC is not there, the node says so.
	if parts := named(`ens([12]?\d|3[01])`); parts != nil {
		return atPCI("", "", parts[1], ""), nil
	}
	return card, fmt.Errorf("no NIC is named %.40q on a node; give its MAC address", card.Name)
}

// atPCI takes decimal numbers, and "" for 0.
func atPCI(domain, bus, slot, function string) config.Card {
	value := func(digits string) int {
		n, _ := strconv.Atoi(digits)
		return n
	}
	return config.Card{
		BusPath: fmt.Sprintf("%04x:%02x:%02x.%d", value(domain), value(bus), value(slot), value(function)),
	}
}

// virtualNames gives each bond, bridge and VLAN its name on a node, which is its id where that will do.
func (d *description) virtualNames() map[*link]string {
	names := map[*link]string{}
	prefixes := map[kind]string{bond: "bond", bridge: "br"}
	patterns := map[kind]string{bond: `^bond\d{1,4}$`, bridge: `^br[a-z0-9-]{1,13}$`}
	next := map[kind]int{}
	for _, l := range d.links {
		switch {
		case l.kind == nic:
		case l.kind == vlan:
			names[l] = config.VLAN{ID: l.vlanID}.Name()
		case regexp.MustCompile(patterns[l.kind]).MatchString(l.id):
			names[l] = l.id
		default:
			for names[l] == "" || d.find(names[l]) != nil {
				names[l] = prefixes[l.kind] + strconv.Itoa(next[l.kind])
				next[l.kind]++
			}
		}
	}
	return names
}
