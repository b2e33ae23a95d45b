package helmchart

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
)

// Helm draws new passwords and keys at each upgrade, unless the chart takes care to look the old ones up. Here they are
// kept, and the templates are still run in full, so that whatever is made from a value agrees with it.
//
// A value is known by the fields that it ends up in. The order and the position of the calls would not do, since they
// change with the chart's values and its version. To find the fields, the chart is rendered once more for each call,
// with only that call's value changed.

// maxUnused is how many values are kept whose places are gone.
const maxUnused = 100

// A rendering is a chart's output.
type rendering struct {
	files map[string]string
	// calls has every call of a random function, in order.
	calls []generated
	// generated has those that are to be remembered.
	generated []generated
	// replaced has a place of each certificate that could not be kept.
	replaced []string
}

// renderKeeping renders a chart so that each field which held a generated value holds the same again.
// renew also replaces the CAs that are about to end.
func (j *job) renderKeeping(ctx context.Context, before []generated, renew bool) (rendering, error) {
	draft := replay(nil)
	files, err := j.render(ctx, draft.functions())
	if err != nil {
		return rendering{}, err
	}
	for i := range draft.calls {
		if draft.calls[i].Places, err = j.placesOf(ctx, files, draft.calls, i); err != nil {
			return rendering{}, err
		}
	}
	matches, unmatched := match(draft.calls, before)
	out := rendering{files: files, calls: draft.calls}
	if len(matches) > 0 {
		final := replay(draft.calls)
		for i, old := range matches {
			if !old.isDue(renew) {
				final.wanted[i] = old
			}
		}
		if out.files, err = j.render(ctx, final.functions()); err != nil {
			return rendering{}, err
		}
		out.calls = final.calls
	}
	for i, call := range out.calls[:min(len(out.calls), len(draft.calls))] {
		if call.Places = draft.calls[i].Places; call.isNowhere() {
			continue
		}
		out.generated = append(out.generated, call)
		if old := matches[i]; old.certificate() != nil && !bytes.Equal(old.Value, call.Value) {
			out.replaced = append(out.replaced, call.Places[0])
		}
	}
	for _, old := range unmatched[:min(len(unmatched), maxUnused)] {
		old.Unused = true
		out.generated = append(out.generated, old)
	}
	return out, nil
}

// placesOf returns the fields that change with the value of one call. files is the rendering that made the calls.
func (j *job) placesOf(ctx context.Context, files map[string]string, calls []generated, number int) ([]string, error) {
	t := replay(calls)
	delete(t.wanted, number)
	t.avoid[number] = calls[number].Value
	other, err := j.render(ctx, t.functions())
	if err != nil {
		return nil, err
	}
	return differences(files, other, j.options.Namespace), nil
}

// match pairs calls, by their number, with the earlier values that were in the same places. The best pairs are made
// first, and those that are equally good in order.
func match(calls, before []generated) (matches map[int]generated, unmatched []generated) {
	type pair struct {
		call, old int
		overlap   float64
		// same is 1 for the same function with the same arguments.
		same int
	}
	var pairs []pair
	known := generators()
	for i, call := range calls {
		for j, old := range before {
			p := pair{call: i, old: j, overlap: overlap(call.Places, old.Places)}
			if call.Function == old.Function && call.Arguments == old.Arguments {
				p.same = 1
			}
			if p.overlap > 0 && known[call.Function].kind == known[old.Function].kind {
				pairs = append(pairs, p)
			}
		}
	}
	slices.SortStableFunc(pairs, func(a, b pair) int {
		return cmp.Or(cmp.Compare(b.overlap, a.overlap), b.same-a.same)
	})
	matches, left := map[int]generated{}, maps.Collect(slices.All(before))
	for _, p := range pairs {
		old, isLeft := left[p.old]
		if _, taken := matches[p.call]; isLeft && !taken {
			matches[p.call] = old
			delete(left, p.old)
		}
	}
	for _, j := range slices.Sorted(maps.Keys(left)) {
		unmatched = append(unmatched, left[j])
	}
	return matches, unmatched
}

// overlap returns the share of all places that are in both lists.
func overlap(a, b []string) float64 {
	shared := 0
	for _, place := range a {
		if slices.Contains(b, place) {
			shared++
		}
	}
	return float64(shared) / float64(max(1, len(a)+len(b)-shared))
}
