package uplink

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
)

// A turn says when a card picks. Those that say more go first, so the order in the file matters little.
type turn int

const (
	exactTurn      turn = iota // one NIC, by its address, its place or its name
	firstOfAKind               // the first NIC of a kind, for static addresses or VLANs
	membersOfAKind             // all NICs of a kind, for a bond or a bridge
	restOfAKind                // all NICs of a kind that are left
)

// A claim is a card of the plan.
type claim struct {
	card *config.Card
	turn turn
	// bond is set for one of its members.
	bond *config.Bond
	// takesBMC lets it pick a BMC's NIC, and isOptional lets it pick nothing.
	takesBMC, isOptional bool
}

// picks are the NICs that a plan's cards have picked. No NIC is picked twice.
type picks struct {
	nics    map[*config.Card][]nic
	free    []nic
	missing []error
	// spared are the missing members of bonds that have others.
	spared []error
}

func (p Plan) pick(machine inventory) picks {
	picked := picks{nics: map[*config.Card][]nic{}, free: slices.Clone(machine.nics)}
	claims := p.claims(machine)
	for i, bridge := range p.Bridges {
		for j, member := range bridge.Members {
			card := &p.Bridges[i].Members[j]
			if _, isVirtual := p.Virtual(member); isVirtual {
				picked.nics[card] = []nic{{Card: member}}
			} else {
				claims = append(claims, memberClaim(card))
			}
		}
	}
	slices.SortStableFunc(claims, func(a, b claim) int { return cmp.Compare(a.turn, b.turn) })
	for _, c := range claims {
		picked.take(c)
	}
	for _, c := range claims {
		switch {
		case c.isOptional || len(picked.nics[c.card]) > 0:
		case c.bond != nil && len(picked.names(c.bond.Members)) > 0:
			err := fmt.Errorf("%s lacks a member: no NIC matches %s", c.bond.Name, c.card)
			picked.spared = append(picked.spared, err)
		default:
			picked.missing = append(picked.missing, reason.NICNotFound.Wrap(fmt.Errorf("no NIC matches %s", c.card)))
		}
	}
	return picked
}

// claims returns those of the interfaces and the bonds.
func (p Plan) claims(machine inventory) (claims []claim) {
	for i, entry := range p.Interfaces {
		c := claim{card: &p.Interfaces[i].Match, turn: restOfAKind, takesBMC: true}
		if entry.Match.IsExact() {
			c.turn = exactTurn
			c.isOptional = slices.ContainsFunc(machine.driverless, func(d adapter) bool { return d.idledBy(entry) })
			isFunction := slices.ContainsFunc(machine.functions, func(n nic) bool { return entry.Match.Picks(n.Card) })
			c.isOptional = c.isOptional || isFunction && isIdle(entry)
			claims = append(claims, c)
			continue
		}
		if isForOneNIC(entry) {
			c.turn = firstOfAKind
		}
		// A pattern that is meant for all of a machine's NICs is not meant for its BMC's.
		c.takesBMC = config.Card{Name: entry.Match.Driver}.IsExact()
		c.isOptional = isIdle(entry)
		claims = append(claims, c)
	}
	for i, bond := range p.Bonds {
		for j := range bond.Members {
			c := memberClaim(&bond.Members[j])
			c.bond = &p.Bonds[i]
			claims = append(claims, c)
		}
	}
	return claims
}

func memberClaim(card *config.Card) claim {
	if card.IsExact() {
		return claim{card: card, turn: exactTurn, takesBMC: true}
	}
	return claim{card: card, turn: membersOfAKind}
}

func (p *picks) take(c claim) {
	fitting := slices.DeleteFunc(slices.Clone(p.free), func(n nic) bool {
		return !c.card.Picks(n.Card) || n.isBMC && !c.takesBMC
	})
	if len(fitting) == 0 {
		return
	}
	if c.turn != exactTurn {
		// The kernel's order is that in which drivers happened to finish. Bus paths are the same at each boot.
		slices.SortStableFunc(fitting, func(a, b nic) int { return cmp.Compare(a.BusPath, b.BusPath) })
	}
	if c.turn <= firstOfAKind {
		fitting = fitting[:1]
	}
	p.nics[c.card] = fitting
	p.free = slices.DeleteFunc(p.free, func(n nic) bool { return slices.Contains(fitting, n) })
}

// names returns the links that the members of one of the plan's bonds or bridges have picked.
func (p *picks) names(members []config.Card) (names []string) {
	for i := range members {
		for _, n := range p.nics[&members[i]] {
			names = append(names, n.Name)
		}
	}
	return names
}

func (p *picks) err() error { return errors.Join(p.missing...) }
