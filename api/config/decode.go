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

// A decoder turns YAML into JSON that fits the schema. It leaves out what does not fit and goes on, so that one run
// finds all faults.
type decoder struct {
	faults []locatedFault
	// lines has the line of each path.
	lines map[string]int
	// bytesLeft is what is left of [MaxSize], with aliases expanded. Below 0 all work stops.
	bytesLeft int
	// manifestBytes counts the text of manifests, which has a limit of its own.
	manifestBytes int
	// source is set for a new file, in which whatever could be misread is a fault.
	source *source
	// refused has the paths whose values were left out for a fault.
	refused map[string]bool
}

// A locatedFault is a fault with the line that it is in.
type locatedFault struct {
	line int
	text string
}

func newDecoder() *decoder {
	return &decoder{lines: map[string]int{}, refused: map[string]bool{}, bytesLeft: MaxSize}
}

// fault notes what is wrong with the field at a path, such as "Cluster.backups.keep".
func (d *decoder) fault(at *yaml.Node, path string, err error) {
	text := strings.ReplaceAll(err.Error(), "\n", "; ")
	if _, field, _ := strings.Cut(path, "."); field != "" { // without the document's own part
		text = field + ": " + text
	}
	if len(d.faults) <= maxFaults {
		d.faults = append(d.faults, locatedFault{at.Line, text})
	}
}

// parse returns the documents that are not empty, up to the first that is not YAML.
func (d *decoder) parse(text string) (roots []*yaml.Node) {
	reader := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		err := reader.Decode(&document)
		if errors.Is(err, io.EOF) {
			return roots
		}
		if err != nil {
			line, cause := explainSyntaxError(text, err)
			d.fault(&yaml.Node{Line: line}, "", errors.New(cause))
			d.bytesLeft = -1
			return roots
		}
		if root := document.Content[0]; !isNull(root) {
			roots = append(roots, root)
		}
	}
}

// splitSyntaxError takes the line number off an error of the YAML parser, which has only its text to offer.
func splitSyntaxError(err error) (line int, cause string) {
	cause = strings.TrimPrefix(err.Error(), "yaml: ")
	where, rest, _ := strings.Cut(cause, ": ")
	number, hasLine := strings.CutPrefix(where, "line ")
	if !hasLine {
		return 1, cause
	}
	line, _ = strconv.Atoi(number) // the parser has printed a number
	return line, rest
}

// explainSyntaxError rewords an error of the YAML parser, if it is one of the common mistakes.
func explainSyntaxError(text string, err error) (line int, cause string) {
	line, cause = splitSyntaxError(err)
	if strings.Contains(cause, "max depth") {
		return line, errTooDeep.Error()
	}
	if at, advice := explainPasted(text, line); advice != "" {
		return at, advice
	}
	if at, advice := explainQuotes(text, line, cause); advice != "" {
		return at, advice
	}
	if at, advice := explainTab(text, line, cause); advice != "" {
		return at, advice
	}
	return line, cause
}

// explainTab looks for the tab from the given line on, which is that of the value that the tab interrupts.
func explainTab(text string, line int, cause string) (at int, advice string) {
	for i, content := range strings.Split(text, "\n") {
		at = i + 1
		indent := content[:len(content)-len(strings.TrimLeft(content, " \t\u00a0"))]
		mayBeCause := strings.Contains(cause, "tab character") || strings.Contains(cause, "cannot start") && at == line
		if at >= line && mayBeCause && strings.Contains(indent, "\t") {
			return at, "it is indented with a tab; YAML takes only spaces"
		}
	}
	return 0, ""
}

var (
	errTooDeep  = fmt.Errorf("it is nested more than %d deep", maxDepth)
	errTooLarge = fmt.Errorf("with its aliases expanded, it is larger than %d MiB", MaxSize>>20)
)

// spend counts a node against the limits on size and depth, and reports whether decoding may go on.
func (d *decoder) spend(n *yaml.Node, depth int) bool {
	if d.bytesLeft < 0 {
		return false
	}
	d.bytesLeft -= len(n.Value) + 4
	switch {
	case depth > maxDepth:
		d.bytesLeft = -1
		d.fault(n, "", errTooDeep)
	case d.bytesLeft < 0:
		d.fault(n, "", errTooLarge)
	}
	return d.bytesLeft >= 0
}

// spendManifest is spend for the text of a manifest.
func (d *decoder) spendManifest(n *yaml.Node, path string) bool {
	d.manifestBytes += len(n.Value)
	if d.bytesLeft >= 0 && d.manifestBytes > MaxAddonsSize {
		d.bytesLeft = -1
		d.fault(n, path, errAddonsTooLarge)
	}
	return d.bytesLeft >= 0
}

// refuse notes a fault for which a whole value is left out.
func (d *decoder) refuse(n *yaml.Node, path string, err error) {
	d.fault(n, path, err)
	d.refused[path] = true
}

// value returns a node as JSON, or nil if it is null or does not fit.
func (d *decoder) value(n *yaml.Node, s *schemaNode, path string, depth int) json.RawMessage {
	isManifest := s != nil && s.field == "addons[].manifest" && n.Kind == yaml.ScalarNode
	if isManifest && !d.spendManifest(n, path) || !isManifest && !d.spend(n, depth) {
		return nil
	}
	if n.Kind == yaml.AliasNode {
		return d.value(n.Alias, s, path, depth+1)
	}
	s = cmp.Or(s, &schemaNode{})
	if err := d.source.misread(n, s); err != nil {
		d.refuse(n, path, err)
		return nil
	}
	switch {
	case isNull(n) && s.Type == "object" && strings.HasSuffix(s.field, ".*"): // as in a group with no settings yet
		return toJSON(Object{})
	case isNull(n) && s.keepsNull:
		return json.RawMessage("null")
	case isNull(n):
		return nil
	case n.Kind == yaml.MappingNode && (s.Type == "" || s.Type == "object"):
		if fields := d.mapping(n, s, path, depth); fields != nil {
			return toJSON(fields)
		}
		return nil
	case n.Kind == yaml.SequenceNode && (s.Type == "" || s.Type == "array"):
		return toJSON(d.sequence(n, s, path, depth))
	case n.Kind == yaml.ScalarNode && s.Type != "object" && s.Type != "array":
		value, err := decodeScalar(n, s)
		if err != nil {
			d.refuse(n, path, err)
		}
		return value
	default:
		d.fault(n, path, errWrongKind(s))
		return nil
	}
}

func (d *decoder) sequence(n *yaml.Node, s *schemaNode, path string, depth int) []json.RawMessage {
	items := []json.RawMessage{}
	for _, child := range n.Content {
		childPath := itemPath(path, len(items))
		d.lines[childPath] = child.Line
		if value := d.value(child, s.Items, childPath, depth+1); value != nil {
			items = append(items, value)
		}
	}
	return items
}

func errWrongKind(s *schemaNode) error {
	if s.field == "addons[].values" {
		return errors.New("it must be a mapping of keys to values; name files under valuesFiles")
	}
	if s.field == "moduleParameters.*" {
		return errors.New("it must be a mapping of keys to values, as in kvm_intel: {nested: 1}")
	}
	switch s.Type {
	case "object":
		return errors.New("it must be a mapping of keys to values" + choices("field", sortedKeys(s.Properties)))
	case "boolean":
		return errors.New("it must be true or false")
	case "array":
		return errors.New("it must be a list, such as [a, b]")
	default:
		return errors.New("it must be a single value")
	}
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

func (d *decoder) mapping(n *yaml.Node, s *schemaNode, path string, depth int) Object {
	fields := Object{}
	seen := map[string]int{} // the line of each key
	if at, name, err := d.source.misreadKeys(n, s); err != nil {
		d.fault(at, joinPath(path, name), err)
		d.refused[path] = true
		return nil
	}
	for pair := range slices.Chunk(n.Content, 2) {
		key, name := pair[0], pair[0].Value
		if key.ShortTag() == "!!merge" {
			d.merge(fields, pair[1], s, path, depth)
			continue
		}
		// A flag may be written with its dashes.
		if s.Type == "object" && s.Properties == nil && strings.Contains(path, ".extraArgs.") {
			name = strings.TrimLeft(name, "-")
		}
		inner := cmp.Or(s.Properties[name], s.AdditionalProperties)
		switch {
		case !d.spend(key, depth): // it has noted the fault
		case key.Kind != yaml.ScalarNode:
			d.fault(key, path, errors.New("a key must be plain text"))
		case seen[name] != 0:
			err := fmt.Errorf("the key %.100q is given twice, in lines %d and %d", name, seen[name], key.Line)
			d.fault(key, path, err)
		case inner != nil && inner.closed && strings.HasPrefix(name, "\u00a0"):
			d.fault(key, "", errors.New("it is indented with no-break spaces; YAML takes only plain ones"))
		case inner != nil && inner.closed && len(d.faults) <= maxFaults:
			d.fault(key, "", unknownName("field", name, sortedKeys(s.Properties)))
		default:
			d.lines[joinPath(path, name)] = key.Line
			if value := d.value(pair[1], inner, joinPath(path, name), depth+1); value != nil {
				fields[name] = value
			} else if strings.HasSuffix(path, ".labels") { // as in "node-role.kubernetes.io/edge:"
				fields[name] = toJSON("")
			}
		}
		seen[name] = cmp.Or(seen[name], key.Line)
	}
	return fields
}

// merge adds, for the key "<<", the fields that are not there yet.
func (d *decoder) merge(fields Object, from *yaml.Node, s *schemaNode, path string, depth int) {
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

// decodeScalar keeps text as it is written, so that 010, 1.10 and no do not turn into something else.
func decodeScalar(n *yaml.Node, s *schemaNode) (json.RawMessage, error) {
	kind := cmp.Or(s.Type, typeOfTag(n.ShortTag()))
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
		return toJSON(d), nil
	case kind == "integer":
		number, err := strconv.ParseInt(plain.Value, 0, 64)
		if errors.Is(err, strconv.ErrRange) || s.Format == "int32" && number != int64(int32(number)) {
			return nil, fmt.Errorf("is %.100s, which is out of range", n.Value)
		}
		if err != nil {
			return nil, fmt.Errorf("is %.100q, and must be a whole number", n.Value)
		}
		return toJSON(number), nil
	case kind == "number":
		var number float64
		if plain.Decode(&number) != nil || toJSON(number) == nil { // JSON has no .inf and no .nan
			return nil, fmt.Errorf("is %.100q, and must be a number", n.Value)
		}
		return toJSON(number), nil
	case kind == "boolean":
		var truth bool
		if plain.Decode(&truth) != nil {
			return nil, fmt.Errorf("is %.100q, and must be true or false", n.Value)
		}
		return toJSON(truth), nil
	default:
		return toJSON(n.Value), nil
	}
}

// typeOfTag returns the schema's name for the type that YAML takes a value for, or "" for text.
func typeOfTag(tag string) string {
	switch tag {
	case "!!int":
		return "integer"
	case "!!float":
		return "number"
	case "!!bool":
		return "boolean"
	default:
		return ""
	}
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
