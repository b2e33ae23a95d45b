package mirror

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
)

// A history does to superblocks what super_1_sync does, in the kernel's drivers/md/md.c.
type history map[string]Half

func installed() history {
	h, array := history{}, uuid.New()
	for number, name := range []string{"a", "b"} {
		sb := newSuperblock(array, mib, []uint16{0, 1})
		sb.Number = uint32(number)
		h[name] = Half{Path: name, sb: sb}
	}
	return h.run("a", "b")
}

// run writes to the mirror while it has just these halves.
func (h history) run(names ...string) history {
	length, events := 0, h[names[0]].sb.Events+1
	for _, name := range names {
		length = max(length, len(h[name].sb.roles))
	}
	roles := slices.Repeat([]uint16{spare}, length)
	for slot, name := range names {
		roles[h[name].sb.Number] = uint16(slot)
	}
	for _, name := range names {
		h.edit(name, func(sb *superblock) { sb.roles, sb.Events = roles, events })
	}
	return h
}

func (h history) edit(name string, change func(*superblock)) history {
	half := h[name]
	change(&half.sb)
	h[name] = half
	return h
}

// prepare makes a new half that the kernel has not seen yet.
func (h history) prepare(source, name string) history {
	roles := slices.Repeat([]uint16{spare}, len(h[source].sb.roles)+1)
	h[name] = Half{Path: name, sb: newSuperblock(h[source].Mirror(), mib, roles)}
	return h
}

func (h history) rebuilt(source, name string) history {
	return h.prepare(source, name).run(source, name)
}

func (h history) rebuilding(source, name string) history {
	return h.rebuilt(source, name).edit(name, func(sb *superblock) { sb.Features |= isRecovering })
}

func (h history) pick(names string) (halves []Half) {
	for name := range strings.FieldsSeq(names) {
		halves = append(halves, h[name])
	}
	return halves
}

func TestWhichHalvesAreUsed(t *testing.T) {
	ahead := func(by uint64) history { return installed().edit("b", func(sb *superblock) { sb.Events += by }) }
	apart, prepared := installed().run("a").run("b").run("b"), installed().run("b").prepare("b", "c")
	givenUp := installed().rebuilding("b", "c").run("b")
	for name, c := range map[string]struct {
		history                history
		witness, present, want string
		waits                  bool
	}{
		"both":                           {installed(), "a b", "a b", "current current", false},
		"both, in another machine":       {installed(), "", "a b", "current current", false},
		"a cut between two superblocks":  {ahead(1), "a b", "a b", "current current", false},
		"one was put back from a copy":   {ahead(2), "a b", "a b", "stale current", true},
		"the first is dead":              {installed(), "a b", "b", "current", true},
		"the second is dead":             {installed(), "a b", "a", "current", true},
		"one, in another machine":        {installed(), "", "a", "unproven", true},
		"back before any write":          {installed(), "b", "a b", "current current", false},
		"the survivor":                   {installed().run("b"), "b", "b", "current", false},
		"the survivor, elsewhere":        {installed().run("b"), "", "b", "current", true},
		"a stale one beside it":          {installed().run("b"), "b", "a b", "stale current", false},
		"those before the witness knows": {installed().run("b"), "a b", "a b", "stale current", false},
		"those, elsewhere":               {installed().run("b"), "", "a b", "stale current", true},
		"a stale one alone":              {installed().run("b"), "b", "a", "stale", true},
		"the witness names a stale one":  {installed().run("b"), "a", "a b", "stale ran-apart", true},
		"apart, one of them here":        {apart, "a", "a b", "current ran-apart", false},
		"apart, the other one alone":     {apart, "a", "b", "ran-apart", true},
		"apart, both elsewhere":          {apart, "a b", "a b", "ran-apart ran-apart", true},
		"apart, and no witness":          {apart, "", "a b", "ran-apart ran-apart", true},
		"prepared, and not yet added":    {prepared, "b", "b c", "current incomplete", false},
		"apart, no witness, one is late": {apart, "", "b", "current", true},
		"in a rebuild":                   {installed().rebuilding("b", "c"), "b", "b c", "current rebuilding", false},
		"the source dies in a rebuild":   {installed().rebuilding("b", "c"), "b", "a c", "stale incomplete", true},
		"a rebuild that was given up":    {givenUp, "b", "b c", "current incomplete", false},
		"rebuilt, before it is recorded": {installed().rebuilt("b", "c"), "b", "a b c", "stale current current", false},
		"the first and the replacement":  {installed().rebuilt("b", "c").run("c"), "c", "a c", "stale current", false},
		"a replacement that was replaced": {
			installed().rebuilt("b", "c").rebuilt("b", "d"), "b d", "b c", "current stale", true,
		},
	} {
		var witness Witness
		if c.witness != "" {
			witness = WitnessOf(c.history.pick(c.witness)...)
		}
		all := Judge(c.history.pick(c.present), witness)
		var states []string
		for _, v := range all {
			states = append(states, string(v.State))
		}
		if got := strings.Join(states, " "); got != c.want || all.Settled(witness) == c.waits {
			t.Errorf("%s: the halves are %s, and that is settled: %t", name, got, all.Settled(witness))
		}
	}
}

// In any history of one machine, only a half with every write is used, and one is whenever one is there.
func TestNoHistoryLetsAHalfWithoutEveryWriteBeUsed(t *testing.T) {
	var explore func(h history, current, all []string)
	explore = func(h history, current, all []string) {
		witness := WitnessOf(h.pick(strings.Join(current, " "))...)
		for subset := 1; subset < 1<<len(all); subset++ {
			var present []Half
			for i, name := range all {
				if subset>>i&1 == 1 {
					present = append(present, h[name])
				}
			}
			for _, v := range Judge(present, witness) {
				if (v.State == Current) != slices.Contains(current, v.Path) {
					t.Fatalf("%v are current; of %v, mask %b, %s is %s", current, all, subset, v.Path, v.State)
				}
			}
		}
		if len(all) == 6 {
			return
		}
		for _, survivor := range current {
			next, name := history{}, string(rune('a'+len(all)))
			for name, half := range h {
				next[name] = half
			}
			if next.run(survivor); len(current) == 2 {
				explore(next, []string{survivor}, all)
				continue
			}
			explore(next.rebuilt(survivor, name), []string{survivor, name}, append(slices.Clone(all), name))
		}
	}
	explore(installed(), []string{"a", "b"}, []string{"a", "b"})
}
