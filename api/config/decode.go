package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A decoder turns YAML into JSON of a given shape. It leaves out what does not fit and goes on, so that all faults are found.
type decoder struct {
	faults []located
	// lines has the line of each path.
	lines map[string]int
	// room is what is left of [MaxSize], with aliases expanded. Below 0 all work stops.
	room int
	// source is set for a new file, in which whatever could be misread is a fault.
	source *source
	// refused has the paths whose values were left out for a fault.
	refused map[string]bool
}

type located struct {
	line int
	text string
}

func newDecoder() *decoder {
	return &decoder{lines: map[string]int{}, refused: map[string]bool{}, room: MaxSize}
}

func (d *decoder) fault(at *yaml.Node, path string, err error) {
	text := strings.ReplaceAll(err.Error(), "\n", "; ")
	if _, field, _ := strings.Cut(path, "."); field != "" { // without the document's own part
		text = field + ": " + text
	}
	if len(d.faults) <= maxFaults {
		d.faults = append(d.faults, located{at.Line, text})
	}
}

// parse returns the documents that are not empty, up to the first that is not YAML.
func (d *decoder) parse(text string) (roots []*yaml.Node) {
	for reader := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := reader.Decode(&document); errors.Is(err, io.EOF) {
			return roots
		} else if err != nil {
			line, cause := explain(text, err)
			d.fault(&yaml.Node{Line: line}, "", errors.New(cause))
			d.room = -1
			return roots
		}
		if root := document.Content[0]; root.ShortTag() != "!!null" {
			roots = append(roots, root)
		}
	}
}

func explain(text string, err error) (line int, cause string) {
	line, cause = 1, strings.TrimPrefix(err.Error(), "yaml: ")
	if where, rest, _ := strings.Cut(cause, ": "); strings.HasPrefix(where, "line ") {
		line, _ = strconv.Atoi(where[len("line "):])
		cause = rest
	}
	if strings.Contains(cause, "max depth") {
		return line, errTooDeep.Error()
	}
	if at, advice := explainPasted(text, line); advice != "" {
		return at, advice
	}
	if at, advice := explainQuotes(text, line, cause); advice != "" {
		return at, advice
	}
	// The line is that of the value which the tab interrupts.
	for i, l := range strings.Split(text, "\n") {
		indent := l[:len(l)-len(strings.TrimLeft(l, " \t\u00a0"))]
		if i+1 >= line && strings.Contains(indent, "\t") &&
			(strings.Contains(cause, "tab character") || strings.Contains(cause, "cannot start") && i+1 == line) {
			return i + 1, "it is indented with a tab; YAML takes only spaces"
		}
	}
	return line, cause
}

var errTooDeep = fmt.Errorf("it is nested more than %d deep", maxDepth)

func (d *decoder) spend(n *yaml.Node, depth int) bool {
	if d.room < 0 {
		return false
	}
	if d.room -= len(n.Value) + 4; depth > maxDepth {
		d.room = -1
		d.fault(n, "", errTooDeep)
	} else if d.room < 0 {
		d.fault(n, "", fmt.Errorf("with its aliases expanded, it is larger than %d MiB", MaxSize>>20))
	}
	return d.room >= 0
}

// value returns nil for what is null or does not fit.
func (d *decoder) value(n *yaml.Node, s *shape, path string, depth int) json.RawMessage {
	if !d.spend(n, depth) {
		return nil
	}
	if n.Kind == yaml.AliasNode {
		return d.value(n.Alias, s, path, depth+1)
	}
	s = cmp.Or(s, &shape{})
	if err := d.source.misread(n, s); err != nil {
		d.fault(n, path, err)
		d.refused[path] = true
		return nil
	}
	switch {
	case isNull(n) && s.Type == "object" && strings.HasSuffix(s.field, ".*"): // as in a group with no settings yet
		return encode(Object{})
	case isNull(n):
		return nil
	case n.Kind == yaml.MappingNode && (s.Type == "" || s.Type == "object"):
		if fields := d.mapping(n, s, path, depth); fields != nil {
			return encode(fields)
		}
		return nil
	case n.Kind == yaml.SequenceNode && (s.Type == "" || s.Type == "array"):
		items := []json.RawMessage{}
		for _, child := range n.Content {
			d.lines[item(path, len(items))] = child.Line
			if value := d.value(child, s.Items, item(path, len(items)), depth+1); value != nil {
				items = append(items, value)
			}
		}
		return encode(items)
	case n.Kind == yaml.ScalarNode && s.Type != "object" && s.Type != "array":
		value, err := scalar(n, s)
		if err != nil {
			d.fault(n, path, err)
			d.refused[path] = true
		}
		return value
	}
	d.fault(
		n,
		path,
		errors.New(
			cmp.Or(
				map[string]string{"object": "it must be a mapping of keys to values", "array": "it must be a list, such as [a, b]"}[s.Type],
				"it must be a single value",
			),
		),
	)
	return nil
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

func (d *decoder) mapping(n *yaml.Node, s *shape, path string, depth int) Object {
	fields, seen := Object{}, map[string]int{}
	if at, name, err := d.source.misreadKeys(n, s); err != nil {
		d.fault(at, join(path, name), err)
		d.refused[path] = true
		return nil
	}
	for pair := range slices.Chunk(n.Content, 2) {
		key, name := pair[0], pair[0].Value
		if key.ShortTag() == "!!merge" {
			d.merge(fields, pair[1], s, path, depth)
			continue
		}
		if s.Type == "object" && s.Properties == nil && strings.Contains(path, ".extraArgs.") {
			name = strings.TrimLeft(name, "-")
		}
		inner := cmp.Or(s.Properties[name], s.AdditionalProperties)
		switch {
		case !d.spend(key, depth):
		case key.Kind != yaml.ScalarNode:
			d.fault(key, path, errors.New("a key must be plain text"))
		case seen[name] != 0:
			d.fault(
				key,
				path,
				fmt.Errorf("the key %.100q is given twice, in lines %d and %d", name, seen[name], key.Line),
			)
		case inner != nil && inner.closed && strings.HasPrefix(name, "\u00a0"):
			d.fault(key, "", errors.New("it is indented with no-break spaces; YAML takes only plain ones"))
		case inner != nil && inner.closed && len(d.faults) <= maxFaults:
			d.fault(key, "", unknown("field", name, keys(s.Properties)))
		default:
			d.lines[join(path, name)] = key.Line
			if value := d.value(pair[1], inner, join(path, name), depth+1); value != nil {
				fields[name] = value
			} else if strings.HasSuffix(path, ".labels") { // as in "node-role.kubernetes.io/edge:"
				fields[name] = encode("")
			}
		}
		seen[name] = cmp.Or(seen[name], key.Line)
	}
	return fields
}

// merge adds, for the key "<<", the fields that are not there yet.
func (d *decoder) merge(fields Object, from *yaml.Node, s *shape, path string, depth int) {
	sources := []*yaml.Node{from}
	if from.Kind == yaml.SequenceNode {
		sources = from.Content
	}
	for _, source := range sources {
		var more Object
		_ = json.Unmarshal(d.value(source, s, path, depth+1), &more) // what does not fit has been reported
		for name, value := range more {
			if fields[name] == nil {
				fields[name] = value
			}
		}
	}
}

// scalar keeps text as it is written, so that 010, 1.10 and no do not turn into something else.
func scalar(n *yaml.Node, s *shape) (json.RawMessage, error) {
	kind := cmp.Or(
		s.Type,
		map[string]string{"!!int": "integer", "!!float": "number", "!!bool": "boolean"}[n.ShortTag()],
	)
	plain := &yaml.Node{Kind: yaml.ScalarNode, Value: n.Value}
	if s.Type == "integer" || s.Type == "number" {
		plain.Value = decimal(n.Value)
	}
	switch {
	case s.Format == "go-duration":
		var d Duration
		if err := d.UnmarshalText([]byte(n.Value)); err != nil {
			return nil, fmt.Errorf("is %.100q; %w", n.Value, err)
		}
		return encode(d), nil
	case kind == "integer":
		number, err := strconv.ParseInt(plain.Value, 0, 64)
		if errors.Is(err, strconv.ErrRange) || s.Format == "int32" && number != int64(int32(number)) {
			return nil, fmt.Errorf("is %.100s, which is out of range", n.Value)
		} else if err != nil {
			return nil, fmt.Errorf("is %.100q, and must be a whole number", n.Value)
		}
		return encode(number), nil
	case kind == "number":
		var number float64
		if plain.Decode(&number) == nil && encode(number) != nil {
			return encode(number), nil
		}
		return nil, fmt.Errorf("is %.100q, and must be a number", n.Value)
	case kind == "boolean":
		var truth bool
		if plain.Decode(&truth) == nil {
			return encode(truth), nil
		}
		return nil, fmt.Errorf("is %.100q, and must be true or false", n.Value)
	}
	return encode(n.Value), nil
}

// decimal drops the leading zeros for which YAML 1.1 and Go would read a number as octal. It leaves 0x1f and 0o17.
func decimal(text string) string {
	unsigned := strings.TrimLeft(text, "+-")
	sign := text[:len(text)-len(unsigned)]
	digits := strings.TrimLeft(unsigned, "0_")
	if strings.HasPrefix(unsigned, "0") && digits != "" && '1' <= digits[0] && digits[0] <= '9' {
		return sign + digits
	}
	return text
}
