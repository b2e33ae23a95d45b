package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// An Addon is a set of Kubernetes objects.
type Addon struct {
	// Its name, by which its objects are known to be its own.
	Name string `json:"name"`
	// Add-ons that must be applied, with their workloads available, before this one is.
	Needs []string `json:"needs,omitempty"`
	// Takes fields back that somebody else has changed. Otherwise that is reported as a conflict.
	Force bool `json:"force,omitempty"`
	// Its objects, as the text of a YAML file. Those without a namespace go in `default`.
	Manifest string `json:"manifest"`
}

func (a *Addon) normalise() {
	a.Name = strings.ToLower(a.Name)
	for i, name := range a.Needs {
		a.Needs[i] = strings.ToLower(name)
	}
}

// mapDocuments replaces each document in a manifest, and keeps what is between them.
func mapDocuments(manifest string, change func(document string, line int) string) string {
	var out strings.Builder
	from, line := 0, 0
	separators := regexp.MustCompile(`(?m)^---[ \t]*(#.*)?(\n|\z)`).FindAllStringIndex(manifest, -1)
	for _, at := range append(separators, []int{len(manifest), len(manifest)}) {
		out.WriteString(change(manifest[from:at[0]], line) + manifest[at[0]:at[1]])
		from, line = at[1], line+strings.Count(manifest[from:at[1]], "\n")
	}
	return out.String()
}

// InOrder returns add-ons with each after those that it needs. It leaves out those for which there is no such place.
func InOrder(addons []Addon) (sorted []Addon) {
	placed := map[string]bool{}
	for progress := true; progress; {
		progress = false
		for _, a := range addons {
			if !placed[a.Name] && !slices.ContainsFunc(a.Needs, func(name string) bool { return !placed[name] }) {
				sorted, placed[a.Name], progress = append(sorted, a), true, true
			}
		}
	}
	return sorted
}

// checkManifests is for a file that is newly given. What a cluster has stored must load whatever its manifests
// hold, so [File.Validate] leaves them alone.
func checkManifests(fault faults, addons []Addon) {
	for i, a := range addons[:min(len(addons), maxListLength)] {
		r := readManifest(a.Manifest)
		for _, err := range slices.Concat(r.faults, r.losses) {
			fault(item("addons", i)+".manifest", fmt.Errorf("add-on %.100s: %w", a.Name, err))
		}
	}
}

func checkAddons(fault faults, addons []Addon) {
	if len(addons) > maxListLength {
		fault("addons", fmt.Errorf("has more than %d entries", maxListLength))
		return
	}
	byName, complete := map[string]bool{}, true
	for i, a := range addons {
		fault(item("addons", i)+".name", CheckName(a.Name))
		if byName[a.Name] {
			fault(item("addons", i)+".name", fmt.Errorf("there is another add-on %s", a.Name))
		}
		byName[a.Name] = true
	}
	for i, a := range addons {
		for _, name := range a.Needs {
			if !byName[name] {
				complete = false
				fault(item("addons", i)+".needs", unknown("add-on", name, keys(byName)))
			}
		}
	}
	for _, a := range InOrder(addons) {
		delete(byName, a.Name)
	}
	if complete && len(byName) > 0 {
		fault("addons", fmt.Errorf("the needs of %s lead in a circle", strings.Join(keys(byName), ", ")))
	}
}
