package config

import (
	"fmt"
	"slices"
	"strings"
)

// An Addon is a set of Kubernetes objects.
type Addon struct {
	// The add-on's name. The cluster uses it to tell which objects belong to the add-on.
	Name string `json:"name"`
	// Add-ons that must be applied, with their workloads available, before this one is.
	Needs []string `json:"needs,omitempty"`
	// `true` overwrites fields that somebody else has changed. Otherwise such a change is reported as a conflict.
	Force bool `json:"force,omitempty"`
	// Its objects, as the text of a YAML file. Those without a namespace go in `default`.
	Manifest string `json:"manifest"`
	AddonSource
}

func (a *Addon) normalise() {
	a.Name = strings.ToLower(a.Name)
	for i, name := range a.Needs {
		a.Needs[i] = strings.ToLower(name)
	}
}

// InOrder returns add-ons with each after those that it needs. It leaves out those for which there is no such place.
func InOrder(addons []Addon) (sorted []Addon) {
	placed := map[string]bool{}
	notPlaced := func(name string) bool { return !placed[name] }
	for {
		before := len(sorted)
		for _, a := range addons {
			if notPlaced(a.Name) && !slices.ContainsFunc(a.Needs, notPlaced) {
				sorted = append(sorted, a)
				placed[a.Name] = true
			}
		}
		if len(sorted) == before {
			return sorted
		}
	}
}

func checkAddons(fault faultFunc, addons []Addon) {
	if err := checkLength(len(addons)); err != nil {
		fault("addons", err)
		return
	}
	byName, complete := map[string]bool{}, true
	for i, a := range addons {
		fault(itemPath("addons", i)+".name", CheckName(a.Name))
		if byName[a.Name] {
			fault(itemPath("addons", i)+".name", fmt.Errorf("there is another add-on %s", a.Name))
		}
		byName[a.Name] = true
	}
	for i, a := range addons {
		for _, name := range a.Needs {
			if !byName[name] {
				complete = false
				fault(itemPath("addons", i)+".needs", unknownName("add-on", name, sortedKeys(byName)))
			}
		}
	}
	for _, a := range InOrder(addons) {
		delete(byName, a.Name)
	}
	if complete && len(byName) > 0 {
		fault("addons", fmt.Errorf("the needs of %s lead in a circle", strings.Join(sortedKeys(byName), ", ")))
	}
}
