package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/keelson-os/keelson/api/textfile"
)

// Limits on a configuration file.
const (
	// MaxSize holds for all but its add-ons' manifests, with its aliases expanded.
	MaxSize = 1 << 20
	// MaxFileSize leaves room for manifests of [MaxAddonsSize], and for their indentation.
	MaxFileSize = 2 * MaxAddonsSize
	maxDepth    = 100
	maxFaults   = 100
)

// Parse reads a YAML file that holds one Cluster document and any number of Node documents. The error
// has a line for each fault, which begins with name. Defaults are not filled in, so the caller can tell what was set.
//
// It is for new files, and refuses more than [File.Validate] does. Read what a cluster prints with [ParseStored].
func Parse(name string, data []byte) (*File, error) {
	if len(data) > MaxFileSize {
		return nil, fmt.Errorf("%s is larger than %d MiB", name, MaxFileSize>>20)
	}
	schemas, err := documentSchemas()
	if err != nil {
		return nil, err
	}
	d := newDecoder()
	text := d.text(data)
	if len(data) > MaxSize && !strings.Contains(text, "manifest") { // The parser takes a hundred times a text's size.
		return nil, fmt.Errorf("%s is larger than %d MiB", name, MaxSize>>20)
	}
	roots := d.parse(text)
	d.source = newSource(text, roots)
	f := d.file(roots, schemas[0], schemas[1])
	hasCluster := d.lines["Cluster"] != 0
	if !hasCluster && len(d.faults) == 0 {
		return nil, fmt.Errorf("%s holds no Cluster document", name)
	}
	f.Cluster.Kubernetes.ExtraArgs.makeDecimal()
	f.completeBusPaths()
	// Without the Cluster document, nodes would seem to lack what they inherit.
	if hasCluster && d.bytesLeft >= 0 {
		filled := f.Clone()
		filled.SetDefaults()
		filled.check(d.faultAt)
		filled.checkNew(d.faultAt)
	}
	if len(d.faults) > 0 {
		return nil, d.report(name)
	}
	return f, nil
}

// file decodes each document by its kind.
func (d *decoder) file(roots []*yaml.Node, cluster, node *schemaNode) *File {
	f := &File{}
	for _, root := range roots {
		version, kind := valueOfKey(root, "apiVersion"), valueOfKey(root, "kind")
		switch {
		case kind == "" || version == "":
			d.fault(root, "", fmt.Errorf("the document needs apiVersion: %s, and kind: Cluster or Node", APIVersion))
		case version != APIVersion:
			d.fault(root, "", fmt.Errorf("apiVersion: is %.100q, and must be %s", version, APIVersion))
		case kind == "Node":
			f.Nodes = append(f.Nodes, decodeDocument[Node](d, root, node, nodePath(len(f.Nodes))))
		case kind != "Cluster":
			d.fault(root, "", unknownName("kind", kind, []string{"Cluster", "Node"}))
		case d.lines["Cluster"] != 0:
			d.fault(root, "", fmt.Errorf("a second Cluster document; the first is in line %d", d.lines["Cluster"]))
		default:
			f.Cluster = decodeDocument[Cluster](d, root, cluster, "Cluster")
		}
	}
	return f
}

// ParseCluster is [Parse] for a file that has no Node document.
func ParseCluster(name string, data []byte) (Cluster, error) {
	f, err := Parse(name, data)
	if err != nil {
		return Cluster{}, err
	}
	if len(f.Nodes) > 0 {
		return Cluster{}, fmt.Errorf("%s must hold one Cluster document and no other", name)
	}
	return f.Cluster, nil
}

// faultAt notes a fault that a check has found, unless it only follows from the value having been refused.
func (d *decoder) faultAt(path string, err error) {
	if err != nil && !d.refused[path] {
		d.fault(&yaml.Node{Line: d.lineOf(path)}, path, err)
	}
}

// text returns a file as UTF-8 with Unix line ends. It also reads UTF-16, as Windows' tools write it.
func (d *decoder) text(data []byte) string {
	decoded, err := textfile.Decode(data)
	text := string(decoded)
	if err != nil {
		d.fault(&yaml.Node{Line: 1}, "", err)
		return ""
	}
	// Files that were joined have a byte-order mark each.
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	text = strings.ReplaceAll(text, "\n\ufeff", "\n")
	for i, line := range strings.Split(text, "\n") {
		if !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return r < ' ' && r != '\t' }) {
			d.fault(&yaml.Node{Line: i + 1}, "", errors.New("it holds a control character, or is not UTF-8"))
			return ""
		}
	}
	return text
}

// valueOfKey returns the text of a key's value, or "".
func valueOfKey(mapping *yaml.Node, name string) string {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if len(pair) == 2 && pair[0].Value == name {
			return cmp.Or(pair[1].Alias, pair[1]).Value
		}
	}
	return ""
}

func decodeDocument[T Cluster | Node](d *decoder, root *yaml.Node, s *schemaNode, path string) (content T) {
	d.lines[path] = root.Line
	if data := d.value(root, s, path, 0); data != nil && d.bytesLeft >= 0 {
		if err := json.Unmarshal(data, &content); err != nil {
			d.fault(root, "", err)
		}
	}
	return content
}

// lineOf returns the line of a field. For one that the file leaves out, it is that of the nearest parent.
func (d *decoder) lineOf(path string) int {
	for d.lines[path] == 0 && path != "" {
		path = path[:max(strings.LastIndexAny(path, ".["), 0)]
	}
	return max(d.lines[path], 1)
}

// report returns all faults, in the order of their lines.
func (d *decoder) report(name string) error {
	slices.SortFunc(d.faults, func(a, b locatedFault) int {
		return cmp.Or(a.line-b.line, strings.Compare(a.text, b.text))
	})
	var errs []error
	for _, f := range slices.Compact(d.faults) {
		errs = append(errs, fmt.Errorf("%s:%d: %s", name, f.line, f.text))
	}
	if len(d.faults) > maxFaults {
		errs = append(errs, fmt.Errorf("%s: there may be more faults than these", name))
	}
	return errors.Join(errs...)
}
