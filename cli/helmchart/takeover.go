package helmchart

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// A chart may generate a value for a Secret that is there already, as when its add-on is renamed. It then goes on with
// what the former add-on has recorded, or is refused.

var (
	// secretValue matches a place in a Secret's data, and has the Secret's name.
	secretValue = regexp.MustCompile(`^Secret [^/]*/(\S+): data\.`)
	// recordMention has a release's name, which is not its add-on's if that was renamed while it was a manifest.
	recordMention = regexp.MustCompile(regexp.QuoteMeta(recordName("")) + `([a-z0-9-]+)`)
)

// A clash is a place that an add-on in force holds, and to which a newly drawn value would be written.
type clash struct{ addon, place string }

// renderOver is [job.renderKeeping], but overwrites no add-on's Secret with a new value unless the user has asked.
func (r Release) renderOver(ctx context.Context, j *job, last record) (rendering, error) {
	out, err := j.renderKeeping(ctx, last.Generated, r.Rerender)
	if err != nil || r.Regenerate {
		return out, err
	}
	holders := map[string]string{}
	maps.Copy(holders, r.AllInForce)
	if holders[r.Name] = r.InForce; last.Format != 0 { // Its own record says what to keep.
		delete(holders, r.Name)
	}
	drawn := newPlaces(out.generated, last.Generated)
	clashes := findClashes(holders, drawn, out.files, r.ChartNamespace())
	if len(clashes) == 0 {
		return out, nil
	}
	if former := clashes[0].addon; former == clashes[len(clashes)-1].addon {
		inherited, intact := recordedFor(drawn, holders[former])
		if out, err = j.renderKeeping(ctx, slices.Concat(last.Generated, inherited), r.Rerender); err != nil {
			return out, err
		}
		if intact { // What is kept may still read differently, as in a file that also has the release's name.
			drawn = newPlaces(out.generated, slices.Concat(last.Generated, inherited))
		}
		if clashes = findClashes(holders, drawn, out.files, r.ChartNamespace()); len(clashes) == 0 {
			r.Note("it keeps what the add-on " + former + " has generated for objects of the same names")
			return out, nil
		}
	}
	return out, fmt.Errorf("it would overwrite %s, which the add-on %s holds, with a newly generated value; "+
		"give the chart the present one in its values, or pass --regenerate %s to replace it",
		clashes[0].place, clashes[0].addon, r.Name)
}

// newPlaces returns the places of the values that have none in common with an earlier one.
func newPlaces(values, earlier []generated) (places []string) {
	for _, g := range values {
		if !slices.ContainsFunc(earlier, func(old generated) bool { return overlap(g.Places, old.Places) > 0 }) {
			places = append(places, g.Places...)
		}
	}
	return places
}

// findClashes compares the Secrets of a rendering with those of manifests. Its result is in the order of the add-ons.
func findClashes(manifests map[string]string, places []string, files map[string]string, namespace string) []clash {
	var clashes []clash
	var rendered fields
	for _, addon := range slices.Sorted(maps.Keys(manifests)) {
		var held fields
		for _, place := range places {
			name := secretValue.FindStringSubmatch(place)
			if name == nil || !strings.Contains(manifests[addon], name[1]) { // Reading manifests is slow.
				continue
			}
			if rendered == nil {
				rendered = fieldsOf(strings.Join(slices.Sorted(maps.Values(files)), "\n---\n"), namespace)
			}
			if held == nil {
				held = fieldsOf(manifests[addon], "default")
			}
			if value, isHeld := held[place]; isHeld && value != rendered[place] {
				clashes = append(clashes, clash{addon, place})
			}
		}
	}
	return clashes
}

// recordedFor returns what the records in a manifest have for these places. intact says that it is as it was rendered.
func recordedFor(places []string, manifest string) (values []generated, intact bool) {
	seen := map[string]bool{}
	for _, mention := range recordMention.FindAllStringSubmatch(manifest, -1) {
		if seen[mention[1]] {
			continue
		}
		seen[mention[1]] = true
		found, isIntact, _ := readRecord(mention[1], manifest) // A damaged one has nothing, so the clash stays.
		intact = intact || isIntact
		for _, g := range found.Generated {
			if !g.Unused && overlap(g.Places, places) > 0 {
				values = append(values, g)
			}
		}
	}
	return values, intact
}
