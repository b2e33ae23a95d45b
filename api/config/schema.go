package config

import (
	_ "embed" // for what is generated
	"encoding/json"
	"slices"
	"strings"
	"sync"
)

//go:embed schema.gen.json
var schemaJSON []byte

// Schema returns the JSON Schema of a document.
func Schema() []byte { return slices.Clone(schemaJSON) }

// A shape is the part of a schema that guides decoding. Nil takes anything.
type shape struct {
	Type, Format string
	Properties   map[string]*shape
	Items        *shape
	// AdditionalProperties is for a map's values.
	AdditionalProperties *shape
	OneOf                []*shape
	// WriteOnly marks a [Secret].
	WriteOnly bool

	// closed stands for the schema "false".
	closed bool
	// field is the same wherever the field stands: "firewall.allow[].from", "labels.*", "kubelet.maxPods".
	field string
	// layered says that it is a group's or a node's, and so overrides the cluster's.
	layered bool
}

// name sets field and layered in s and in all below it.
func (s *shape) name(field string, layered bool) {
	if s == nil {
		return
	}
	s.field, s.layered = field, layered
	switch field {
	case "groups.*":
		field, layered = "", true
	case "kubernetes.kubelet":
		field = "kubelet"
	}
	for name, inner := range s.Properties {
		inner.name(join(field, name), layered)
	}
	s.Items.name(field+"[]", layered)
	s.AdditionalProperties.name(field+".*", layered)
}

// isUpstream reports whether Kubernetes defines the field, and with it what 0 and "" mean.
func (s *shape) isUpstream() bool {
	return s.Type == "" || strings.HasPrefix(s.field, "kubelet.") ||
		strings.HasPrefix(s.field, "kubernetes.auditPolicy.")
}

func (s *shape) UnmarshalJSON(data []byte) error {
	if s.closed = string(data) == "false"; s.closed || string(data) == "true" {
		return nil
	}
	type fields shape
	return json.Unmarshal(data, (*fields)(s))
}

// shapes returns those of the Cluster and the Node document, which the caller must not change.
var shapes = sync.OnceValues(func() ([]*shape, error) {
	var s shape
	if err := json.Unmarshal(schemaJSON, &s); err != nil {
		return nil, err
	}
	s.OneOf[0].name("", false)
	s.OneOf[1].name("", true)
	return s.OneOf, nil
})
