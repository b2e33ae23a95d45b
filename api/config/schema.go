package config

import (
	_ "embed" // for what is generated
	"encoding/json"
	"slices"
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

	// closed stands for the schema "false".
	closed bool
}

func (s *shape) UnmarshalJSON(data []byte) error {
	if s.closed = string(data) == "false"; s.closed || string(data) == "true" {
		return nil
	}
	type fields shape
	return json.Unmarshal(data, (*fields)(s))
}

// shapes returns those of the two kinds of document.
func shapes() (cluster, node *shape, err error) {
	var s shape
	if err := json.Unmarshal(schemaJSON, &s); err != nil {
		return nil, nil, err
	}
	return s.OneOf[0], s.OneOf[1], nil
}
