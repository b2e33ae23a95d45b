package config

import (
	"cmp"
	"encoding/json"
	"strings"
)

// An ObjectName names a Kubernetes object in all of its API versions.
type ObjectName struct {
	Group string `json:"group,omitempty"`
	Kind  string `json:"kind"`
	// Namespace is empty for an object that is known to be of the whole cluster.
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// String returns a name such as "Deployment shop/web".
func (n ObjectName) String() string {
	return n.Kind + " " + strings.TrimPrefix(n.Namespace+"/"+n.Name, "/")
}

// Dropped returns the objects that the add-ons in from name, and those in to do not. It goes by the text alone, and so
// takes every object to have a namespace. It passes over documents that are hidden, or cannot be read.
func Dropped(from, to []Addon) (dropped []ObjectName) {
	seen := map[ObjectName]bool{}
	for _, name := range objectNames(to) {
		seen[name] = true
	}
	for _, name := range objectNames(from) {
		if !seen[name] {
			dropped = append(dropped, name)
		}
		seen[name] = true
	}
	return dropped
}

func objectNames(addons []Addon) (names []ObjectName) {
	for _, a := range addons {
		documents, _ := a.documents() // The names that could be read are all that there is to go by.
		for _, d := range documents {
			names = append(names, d.Objects...)
		}
	}
	return names
}

func nameOf(data json.RawMessage) ObjectName {
	var object struct {
		APIVersion, Kind string
		Metadata         struct{ Namespace, Name string }
	}
	_ = json.Unmarshal(data, &object) // a field that is not text stays empty
	group, _, hasGroup := strings.Cut(object.APIVersion, "/")
	if !hasGroup {
		group = ""
	}
	return ObjectName{
		Group:     group,
		Kind:      object.Kind,
		Namespace: cmp.Or(object.Metadata.Namespace, "default"),
		Name:      object.Metadata.Name,
	}
}
