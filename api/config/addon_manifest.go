package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"
)

// Objects returns the manifest's objects in JSON, as "kubectl apply" reads them: the text is YAML 1.1 or JSON, a list
// stands for its items, and a field that is null is left out. With an error come the objects that could be read.
func (a Addon) Objects() (objects []json.RawMessage, err error) {
	err = a.EachObject(func(o json.RawMessage) { objects = append(objects, o) })
	return objects, err
}

// A manifestReader reads an add-on's objects. It goes on past a document that is at fault. Its errors quote no value,
// which may be a secret.
type manifestReader struct {
	// objects are those of the present document.
	objects []json.RawMessage
	// named has every one of them whose name could be read, even if it is at fault otherwise.
	named  []json.RawMessage
	faults []error
	// losses are the places where kubectl would drop some of the text without a word.
	losses []error
	// offset is the number of lines before the present document.
	offset int
	// bytesLeft limits what aliases expand to. Each document gets enough for its own text, and all share [MaxSize].
	bytesLeft int
}

// markerWithText matches the start of a document that has more than a comment on that line.
var markerWithText = regexp.MustCompile(`(?m)^---[ \t\r]`)

func newManifestReader() *manifestReader { return &manifestReader{bytesLeft: MaxSize} }

// read reads the text between two separators, which comes after this many lines.
func (r *manifestReader) read(text string, line int) {
	r.objects, r.named, r.offset = nil, nil, line
	if strings.Trim(text, " \n") == "" || Secret(text).Hidden() {
		return
	}
	var markers [][]int
	if strings.HasPrefix(text, "---") || strings.Contains(text, "\n---") { // The search is slow, and rarely needed.
		markers = markerWithText.FindAllStringIndex(text, -1)
	}
	from := 0
	for _, at := range append(markers, []int{len(text)}) {
		r.document(text[from:at[0]])
		r.offset += strings.Count(text[from:at[0]], "\n")
		from = at[0]
	}
}

func (r *manifestReader) gaveUp() bool { return r.bytesLeft < 0 || len(r.faults) > maxFaults }

func (r *manifestReader) at(line int, err error) error {
	return fmt.Errorf("its line %d: %w", r.offset+line, err)
}

func (r *manifestReader) fault(line int, err error) {
	r.faults = append(r.faults, r.at(line, err))
}

func (r *manifestReader) document(text string) {
	if r.gaveUp() {
		return
	}
	if len(text) > maxDocumentSize {
		r.fault(1, fmt.Errorf("the document is larger than %d MiB; put lines of --- between its objects",
			maxDocumentSize>>20))
		return
	}
	r.bytesLeft = min(r.bytesLeft, MaxSize) + 2*len(text)
	if values := jsonStream(text); values != nil {
		for _, value := range values {
			// Nearly all JSON is YAML too, and can be inspected as such.
			root, err := onlyDocument(string(value))
			if err != nil || r.inspect(root, 0) {
				r.unpack(1, value, 0)
			}
		}
		return
	}
	root, err := onlyDocument(text)
	if err != nil {
		r.fault(syntaxFault(text, err))
		return
	}
	if root == nil || !r.inspect(root, 0) {
		return
	}
	data, err := kubeyaml.YAMLToJSON([]byte(text))
	if err != nil {
		r.fault(root.Line, errors.New("JSON cannot hold it; look for a key that is not text, a tag that does not fit "+
			"its value, or .inf or .nan without quotes"))
		return
	}
	if string(data) != "null" {
		r.unpack(root.Line, data, 0)
	}
}

// jsonStream returns nil unless the text is JSON objects, one after another.
func jsonStream(text string) (values []json.RawMessage) {
	reader := json.NewDecoder(strings.NewReader(text))
	for {
		var value json.RawMessage
		err := reader.Decode(&value)
		if errors.Is(err, io.EOF) {
			return values
		}
		if err != nil || value[0] != '{' {
			return nil
		}
		values = append(values, value)
	}
}

// onlyDocument returns nil for a text that is empty. Kubernetes' reader has neither lines nor limits, so this
// tree serves for those, and never for a value.
func onlyDocument(text string) (*yaml.Node, error) {
	reader := yaml.NewDecoder(strings.NewReader(text))
	var first, second yaml.Node
	err := reader.Decode(&first)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if err := reader.Decode(&second); !errors.Is(err, io.EOF) {
		return nil, cmp.Or(err, errors.New("two documents need a line of --- between them"))
	}
	return first.Content[0], nil
}

// syntaxFault returns the line and the cause of an error of the YAML parser, with no value in it.
func syntaxFault(text string, err error) (int, error) {
	line, cause := splitSyntaxError(err)
	if at, advice := explainPasted(text, line); advice != "" {
		return at, errors.New(advice)
	}
	if at, advice := explainTab(text, line, cause); advice != "" {
		return at, errors.New(advice)
	}
	if strings.HasPrefix(cause, "unknown anchor") {
		cause = "an alias has no anchor; a value that begins with * needs quotes"
	}
	return line, errors.New(cause)
}

// inspect notes losses, and reports whether the node is within the limits.
func (r *manifestReader) inspect(n *yaml.Node, depth int) bool {
	r.bytesLeft -= len(n.Value) + 1
	switch {
	case depth > maxDepth:
		r.fault(n.Line, errTooDeep)
		return false
	case r.bytesLeft < 0:
		r.fault(n.Line, errTooLarge)
		return false
	case n.Kind == yaml.AliasNode:
		return r.inspect(n.Alias, depth+1)
	}
	if len(r.losses) <= maxFaults {
		r.noteLosses(n)
	}
	for _, child := range n.Content {
		if !r.inspect(child, depth+1) {
			return false
		}
	}
	return true
}

func (r *manifestReader) noteLosses(n *yaml.Node) {
	ownTag := !strings.HasPrefix(n.Tag, "!!")
	onlyAnchor := n.Anchor != "" && n.Value == "" && n.Style == 0
	if n.Kind == yaml.ScalarNode && (ownTag || onlyAnchor) {
		r.losses = append(r.losses, r.at(n.Line, errors.New("a value that begins with ! or & needs quotes")))
	}
	if n.Kind != yaml.MappingNode {
		return
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		key := pair[0]
		if key.Kind != yaml.ScalarNode || key.ShortTag() == "!!merge" {
			continue
		}
		if seen[key.Value] {
			r.losses = append(r.losses, r.at(key.Line, fmt.Errorf("the key %.100q is given twice", key.Value)))
		}
		seen[key.Value] = true
	}
}

// manifestFields is an object whose keys match only in the same case, unlike those of a struct.
type manifestFields map[string]json.RawMessage

// text returns "" for a field that is missing, or is not text.
func (f manifestFields) text(name string) (value string) {
	_ = json.Unmarshal(f[name], &value)
	return value
}

// checkCase refuses a key that differs from a known one only in its case.
func (f manifestFields) checkCase(known ...string) error {
	for _, typed := range sortedKeys(f) {
		i := slices.IndexFunc(known, func(name string) bool { return strings.EqualFold(name, typed) })
		if i >= 0 && known[i] != typed {
			return fmt.Errorf("unknown field %q; did you mean %q?", typed, known[i])
		}
	}
	return nil
}

// unpack adds an object, or the items of a list.
func (r *manifestReader) unpack(line int, data json.RawMessage, depth int) {
	if depth > maxDepth {
		r.fault(line, fmt.Errorf("its lists are nested more than %d deep", maxDepth))
		return
	}
	var o manifestFields
	if json.Unmarshal(data, &o) != nil {
		r.fault(line, errNoObject)
		return
	}
	kind := o.text("kind")
	if kind != "List" && (o["items"] == nil || !strings.HasSuffix(kind, "List")) {
		r.take(line, data)
		return
	}
	var items []manifestFields
	if json.Unmarshal(o["items"], &items) != nil {
		r.fault(line, fmt.Errorf("a %.100s needs items, which is a list of objects", kind))
		return
	}
	for _, inner := range items {
		if inner == nil {
			continue
		}
		if inner["kind"] == nil && inner["apiVersion"] == nil { // as the apiserver prints a list
			inner["kind"], inner["apiVersion"] = toJSON(strings.TrimSuffix(kind, "List")), o["apiVersion"]
		}
		r.unpack(line, toJSON(inner), depth+1)
	}
}

// take checks one object, and adds it.
func (r *manifestReader) take(line int, data json.RawMessage) {
	var tree any
	reader := json.NewDecoder(bytes.NewReader(data))
	reader.UseNumber()
	if err := reader.Decode(&tree); err != nil {
		r.fault(line, err)
		return
	}
	dropNulls(tree)
	data = toJSON(tree)
	err := checkManifestObject(data)
	if !errors.Is(err, errNoObject) {
		r.named = append(r.named, data)
	}
	if err != nil {
		r.fault(line, err)
		return
	}
	r.objects = append(r.objects, data)
}

// dropNulls removes the fields that are null, as kubectl does before it creates an object.
func dropNulls(tree any) {
	switch tree := tree.(type) {
	case map[string]any:
		for key, value := range tree {
			if value == nil {
				delete(tree, key)
			}
			dropNulls(value)
		}
	case []any:
		for _, value := range tree {
			dropNulls(value)
		}
	}
}

var errNoObject = errors.New("an object needs an apiVersion, a kind and a metadata.name, each of them text")

// checkManifestObject checks what all kinds have in common. The rest takes an apiserver.
func checkManifestObject(data json.RawMessage) error {
	var o, metadata manifestFields
	if err := json.Unmarshal(data, &o); err != nil {
		return err
	}
	if err := o.checkCase("apiVersion", "kind", "metadata"); err != nil {
		return err
	}
	if json.Unmarshal(o["metadata"], &metadata) != nil {
		return errNoObject
	}
	if err := metadata.checkCase("name", "namespace", "labels", "annotations"); err != nil {
		return fmt.Errorf("metadata: %w", err)
	}
	if o.text("apiVersion") == "" || o.text("kind") == "" || metadata.text("name") == "" {
		return errNoObject
	}
	if strings.Count(o.text("apiVersion"), "/") > 1 {
		return errors.New("apiVersion must be VERSION or GROUP/VERSION")
	}
	const advice = "put quotes around a number, and around a word such as yes, no, on or off"
	if value := metadata["namespace"]; value != nil && value[0] != '"' {
		return errors.New("metadata.namespace must be text; " + advice)
	}
	for _, name := range []string{"labels", "annotations"} {
		if value := metadata[name]; value != nil && json.Unmarshal(value, new(map[string]string)) != nil {
			return fmt.Errorf("metadata.%s must map keys to text; %s", name, advice)
		}
	}
	return nil
}
