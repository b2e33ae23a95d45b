package cloudinit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/keelson-os/keelson/api/config"
)

// plainOptions returns a link's options in one spelling: lacp-rate for bond_lacp_rate and bond-lacp-rate too.
func (l *link) plainOptions(prefix string) otherKeys {
	options := otherKeys{}
	for _, key := range slices.Sorted(maps.Keys(l.options)) {
		options[strings.TrimPrefix(strings.ReplaceAll(key, "_", "-"), prefix)] = l.options[key]
	}
	return options
}

// byNumber reads a value that the bonding driver also takes as a number. The names are in the driver's order.
func byNumber(value string, names ...string) string {
	if i, err := strconv.Atoi(value); err == nil && i >= 0 && i < len(names) {
		return names[i]
	}
	return value
}

// bond returns its options. Those that its mode makes no use of are dropped, as the kernel drops them.
func (d *description) bond(l *link) config.Bond {
	options := l.plainOptions("bond-")
	b := config.Bond{
		Mode: byNumber(cmp.Or(options["mode"].Value, "0"),
			"balance-rr", "active-backup", "balance-xor", "broadcast", "802.3ad", "balance-tlb", "balance-alb"),
	}
	if b.Mode == "802.3ad" {
		b.LACPRate = byNumber(options["lacp-rate"].Value, "slow", "fast")
	}
	if slices.Contains([]string{"802.3ad", "balance-xor", "balance-tlb", "balance-alb"}, b.Mode) {
		b.HashPolicy = byNumber(cmp.Or(options["xmit-hash-policy"].Value, options["transmit-hash-policy"].Value),
			"layer2", "layer3+4", "layer2+3", "encap2+3", "encap3+4", "vlan+srcmac")
	}
	// A node always watches its members' carriers.
	d.ignoreKeys(l.String(), options,
		"mode", "lacp-rate", "xmit-hash-policy", "transmit-hash-policy", "miimon", "mii-monitor-interval", "slaves")
	return b
}

func (d *description) bridge(l *link) (config.Bridge, error) {
	options := l.plainOptions("bridge-")
	var stp toggle
	if node, ok := options["stp"]; ok {
		if err := decode(&node, &stp); err != nil {
			return config.Bridge{}, err
		}
	}
	harmless := []string{"stp", "ports", "maxwait"}
	if !stp.isOn() {
		harmless = append(harmless, "fd", "forward-delay")
	}
	d.ignoreKeys(l.String(), options, harmless...)
	return config.Bridge{STP: stp.value}, nil
}

// ownMAC returns the hardware address that a link has on a node, or "" if the file does not tell.
func (b *builder) ownMAC(l *link) string {
	const tallest = 4 // a VLAN, a bridge, a VLAN and a bond; the check of the settings refuses a circle
	for i := 0; i < tallest && l.kind != nic; i++ {
		l = b.lower[l][0]
	}
	return l.match.MAC
}

// resolve finds the links that l is on. A bond or a bridge has the hardware address of its first member, so the one
// with the address that is asked for goes first.
func (b *builder) resolve(l *link) error {
	if len(l.lower) == 0 || l.kind == vlan && len(l.lower) > 1 {
		return fmt.Errorf("%s is on %d links", l, len(l.lower))
	}
	canBeOn := map[kind][]kind{bond: {nic}, bridge: {nic, bond, vlan}, vlan: {nic, bond, bridge}}
	for _, id := range l.lower {
		lower, err := b.nicNamed(id)
		if err != nil {
			return err
		}
		if !slices.Contains(canBeOn[l.kind], lower.kind) {
			return fmt.Errorf("a node cannot put %s on %s", l, lower)
		}
		at := len(b.lower[l])
		if l.mac != "" && lower.match.MAC == l.mac {
			at = 0
		}
		b.lower[l] = slices.Insert(b.lower[l], at, lower)
		if l.kind != vlan {
			b.isMember[lower] = true
		}
	}
	return nil
}

func (b *builder) members(l *link) (cards []config.Card, err error) {
	for _, member := range b.lower[l] {
		card := config.Card{Name: b.names[member]}
		if member.kind == nic {
			if card, err = b.card(member); err != nil {
				return nil, err
			}
			if len(b.vlansOn(member)) > 0 {
				return nil, fmt.Errorf("%s cannot be a member of %s and have VLANs of its own", member, l)
			}
		}
		cards = append(cards, card)
	}
	return cards, nil
}

func (b *builder) vlansOn(l *link) (vlans []config.VLAN) {
	for _, v := range b.links {
		if v.kind == vlan && b.lower[v][0] == l {
			vlans = append(vlans, config.VLAN{ID: v.vlanID, Addressing: b.addressing(v)})
		}
	}
	return vlans
}
