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

// A schemaNode is the part of the JSON Schema that guides the decoding of one value. Nil accepts anything.
type schemaNode struct {
	Type, Format string
	Properties   map[string]*schemaNode
	Items        *schemaNode
	// AdditionalProperties is for a map's values.
	AdditionalProperties *schemaNode
	OneOf                []*schemaNode
	// WriteOnly marks a [Secret].
	WriteOnly bool

	// closed stands for the schema "false", which accepts nothing. An unknown field of a struct has it.
	closed bool
	// field is its path, which is the same in a Cluster, a group and a Node:
	// "firewall.allow[].from", "labels.*", "kubelet.maxPods".
	field string
	// layered says that it is a group's or a node's, and so overrides the cluster's.
	layered bool
	// keepsNull is for a chart's values, where null removes the chart's default.
	keepsNull bool
}

// setPaths sets field and layered in s and in all below it.
func (s *schemaNode) setPaths(field string, layered bool) {
	if s == nil {
		return
	}
	s.field, s.layered = field, layered
	switch field {
	case "groups.*":
		field, layered = "", true
	case "kubernetes.kubelet":
		field = "kubelet"
	case "addons[].values.*":
		s.keepsNull, s.Items, s.AdditionalProperties = true, s, s
		return
	}
	for name, inner := range s.Properties {
		inner.setPaths(joinPath(field, name), layered)
	}
	s.Items.setPaths(field+"[]", layered)
	s.AdditionalProperties.setPaths(field+".*", layered)
}

// isUpstream reports whether Kubernetes defines the field, and with it what 0 and "" mean.
func (s *schemaNode) isUpstream() bool {
	return s.Type == "" || strings.HasPrefix(s.field, "kubelet.") ||
		strings.HasPrefix(s.field, "kubernetes.auditPolicy.")
}

func (s *schemaNode) UnmarshalJSON(data []byte) error {
	s.closed = string(data) == "false"
	if s.closed || string(data) == "true" {
		return nil
	}
	type fields schemaNode // without this method
	return json.Unmarshal(data, (*fields)(s))
}

// documentSchemas returns the schemas of the Cluster and the Node document, in that order.
// The caller must not change them.
var documentSchemas = sync.OnceValues(func() ([]*schemaNode, error) {
	var s schemaNode
	if err := json.Unmarshal(schemaJSON, &s); err != nil {
		return nil, err
	}
	s.OneOf[0].setPaths("", false)
	s.OneOf[1].setPaths("", true)
	return s.OneOf, nil
})
