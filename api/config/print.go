package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Documents returns the Cluster document and then the Node documents, in JSON.
func (f *File) Documents() []json.RawMessage {
	all := []json.RawMessage{toJSON(f.Cluster)}
	for _, n := range f.Nodes {
		all = append(all, toJSON(n))
	}
	return all
}

// YAML returns a file that [Parse] reads back as f.
func (f *File) YAML() ([]byte, error) {
	var out bytes.Buffer
	writer := yaml.NewEncoder(&out)
	writer.SetIndent(2)
	for _, data := range f.Documents() {
		var root yaml.Node
		if err := yaml.Unmarshal(data, &root); err != nil {
			return nil, err
		}
		dropUnset(root.Content[0])
		restyle(&root)
		if err := writer.Encode(&root); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return out.Bytes(), err
}

// dropUnset removes the fields that JSON has even when they are not set, since [Parse] refuses them empty.
func dropUnset(mapping *yaml.Node) {
	var kept []*yaml.Node
	for pair := range slices.Chunk(mapping.Content, 2) {
		name, value := pair[0].Value, pair[1]
		if name == "kubernetes" {
			dropUnset(value)
		}
		unset := isNull(value) || name == "name" && value.Value == "" || name == "slowdown" && value.Value == "0"
		if !unset {
			kept = append(kept, pair...)
		}
	}
	mapping.Content = kept
}

// restyle turns JSON into block style. Values that [Parse] takes only in quotes keep them.
func restyle(n *yaml.Node) {
	n.Style = 0
	for i, child := range n.Content {
		isKey := n.Kind == yaml.MappingNode && i%2 == 0
		odd := isOldBoolean(child.Value) || hasCurlyQuotes(child.Value) || hasInvisible(child.Value)
		if isKey || !odd || strings.Contains(child.Value, "\n") {
			restyle(child)
		}
	}
}

// ParseStored reads what a cluster prints of a configuration that it holds, which is the text of [File.YAML].
// It judges no value, since the cluster may have taken the configuration under an earlier release's rules.
func ParseStored(name string, data []byte) (*File, error) {
	f, reader := &File{}, yaml.NewDecoder(bytes.NewReader(data))
	if err := readPrinted(reader, &f.Cluster); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	for {
		var n Node
		err := readPrinted(reader, &n)
		if errors.Is(err, io.EOF) {
			return f, nil
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		f.Nodes = append(f.Nodes, n)
	}
}

// readPrinted needs no schema: the text was printed from JSON, with quotes wherever a type could be mistaken.
func readPrinted[T Cluster | Node](reader *yaml.Decoder, document *T) error {
	var tree map[string]any
	if err := reader.Decode(&tree); err != nil {
		return err
	}
	data, err := json.Marshal(tree)
	if err != nil {
		return err
	}
	fields := json.NewDecoder(bytes.NewReader(data))
	fields.DisallowUnknownFields()
	return fields.Decode(document)
}
