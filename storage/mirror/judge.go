package mirror

import "slices"

// A State says what a half is good for.
type State string

// Only a half that is [Current] or [Rebuilding] is used.
const (
	// Current has every write.
	Current State = "current"
	// Rebuilding is being filled from a current half, as somebody has asked.
	Rebuilding State = "rebuilding"
	// Stale has missed writes.
	Stale State = "stale"
	// Apart has run on its own while another half did too, so it has writes which that one lacks.
	Apart State = "ran-apart"
	// Unproven may be current or stale: its partner is missing, and the machine has no witness.
	Unproven State = "unproven"
	// Incomplete was never filled, or its superblock is damaged.
	Incomplete State = "incomplete"
)

// Explain returns words that follow the name of a disk.
func (s State) Explain() string {
	return map[State]string{
		Current:    "has every write",
		Rebuilding: "is being rebuilt",
		Stale:      "is stale: the node has run without it",
		Apart:      "ran apart from the other half, and has writes of its own",
		Unproven:   "may be stale: the other half is missing, and the firmware has no record of this mirror",
		Incomplete: "does not hold a whole copy of the system",
	}[s]
}

// A Verdict is the state of one half.
type Verdict struct {
	Half
	State State
}

// Verdicts are those on all halves of one mirror that a machine has.
type Verdicts []Verdict

// In returns the halves that are in one of the states.
func (all Verdicts) In(states ...State) (halves []Half) {
	for _, v := range all {
		if slices.Contains(states, v.State) {
			halves = append(halves, v.Half)
		}
	}
	return halves
}

// Settled reports whether the mirror can start, and has no half that may only be late.
func (all Verdicts) Settled(w Witness) bool {
	current := all.In(Current)
	if len(current) == 1 && w.Mirror != current[0].Mirror() { // only the other could show that the two ran apart
		return false
	}
	return len(current) > 0 && len(all.In(Current, Rebuilding)) >= len(current[0].sb.inUse())
}

// Judge takes the halves of one mirror that is not running. If it cannot tell which are current, none is.
func Judge(halves []Half, w Witness) Verdicts {
	var fit []Half
	for _, h := range halves {
		if h.sb.whole() && !superseded(h, halves) && vouchedFor(h, halves, w) {
			fit = append(fit, h)
		}
	}
	undisputed := len(fit) == 1 || len(fit) == 2 && paired(fit[0], fit[1])
	var all Verdicts
	for _, h := range halves {
		isFit := slices.ContainsFunc(fit, func(other Half) bool { return other.Path == h.Path })
		state := h.Unused()
		switch {
		case isFit && undisputed:
			state = Current
		case isFit:
			state = Apart
		case undisputed && len(fit) == 1 && !h.sb.whole() && paired(h, fit[0]):
			state = Rebuilding
		case state == Stale && len(fit) == 0 && w.Mirror != h.Mirror() && !superseded(h, halves):
			state = Unproven
		}
		all = append(all, Verdict{Half: h, State: state})
	}
	return all
}

// Unused returns the state of a half while the mirror runs without it.
func (h Half) Unused() State {
	switch {
	case !h.sb.whole():
		return Incomplete
	case h.sb.alone():
		return Apart
	}
	return Stale
}

// paired reports whether two halves were last written together. A power cut may come between their two superblocks,
// so their counts of events may differ by one.
func paired(a, b Half) bool {
	listEachOther := a.sb.Number != b.sb.Number && a.sb.lists(b.sb.Number) && b.sb.lists(a.sb.Number)
	return listEachOther && b.sb.lists(b.sb.Number) && a.sb.lists(a.sb.Number) &&
		max(a.sb.Events, b.sb.Events)-min(a.sb.Events, b.sb.Events) <= 1
}

// superseded reports whether the partner that h knows of has gone on without it.
func superseded(h Half, all []Half) bool {
	return slices.ContainsFunc(all, func(partner Half) bool {
		if !partner.sb.whole() || partner.sb.Number == h.sb.Number || !h.sb.lists(partner.sb.Number) {
			return false
		}
		// A partner that is far ahead and still lists h shows that h was put back from a copy.
		return !partner.sb.lists(h.sb.Number) || partner.sb.Events > h.sb.Events+1
	})
}

// vouchedFor reports whether no half that is missing can have gone on without h.
func vouchedFor(h Half, all []Half, w Witness) bool {
	partner := slices.IndexFunc(all, func(other Half) bool { return paired(h, other) })
	if w.Mirror == h.Mirror() {
		return w.names(h) || partner >= 0 && w.names(all[partner])
	}
	return h.sb.alone() || partner >= 0
}
