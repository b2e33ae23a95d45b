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

// Limits on a configuration file. The size holds for it as it is written, and with its aliases expanded.
const (
	MaxSize   = 1 << 20
	maxDepth  = 100
	maxFaults = 100
)

// Parse reads a YAML file that holds one Cluster document and any number of Node documents. The error
// has a line for each fault, which begins with name. Defaults are not filled in, so the caller can tell what was set.
//
// It is for new files, and refuses more than [File.Validate] does. Read what a cluster prints with [ParseStored].
func Parse(name string, data []byte) (*File, error) {
	if len(data) > MaxSize {
		return nil, fmt.Errorf("%s is larger than %d MiB", name, MaxSize>>20)
	}
	kinds, err := shapes()
	if err != nil {
		return nil, err
	}
	cluster, node := kinds[0], kinds[1]
	d, f := newDecoder(), &File{}
	text := d.text(data)
	roots := d.parse(text)
	d.source = newSource(text, roots)
	for _, root := range roots {
		switch kind := field(root, "kind"); {
		case kind == "" || field(root, "apiVersion") == "":
			d.fault(root, "", fmt.Errorf("the document needs apiVersion: %s, and kind: Cluster or Node", APIVersion))
		case field(root, "apiVersion") != APIVersion:
			d.fault(
				root,
				"",
				fmt.Errorf("apiVersion: is %.100q, and must be %s", field(root, "apiVersion"), APIVersion),
			)
		case kind == "Node":
			f.Nodes = append(f.Nodes, document[Node](d, root, node, nodePath(len(f.Nodes))))
		case kind != "Cluster":
			d.fault(root, "", unknown("kind", kind, []string{"Cluster", "Node"}))
		case d.lines["Cluster"] != 0:
			d.fault(root, "", fmt.Errorf("a second Cluster document; the first is in line %d", d.lines["Cluster"]))
		default:
			f.Cluster = document[Cluster](d, root, cluster, "Cluster")
		}
	}
	if d.lines["Cluster"] == 0 && len(d.faults) == 0 {
		return nil, fmt.Errorf("%s holds no Cluster document", name)
	}
	f.Cluster.Kubernetes.ExtraArgs.makeDecimal()
	// Without the Cluster document, nodes would seem to lack what they inherit.
	if filled := f.Clone(); d.room >= 0 && d.lines["Cluster"] != 0 {
		filled.SetDefaults()
		filled.check(d.faultAt)
		filled.checkNew(d.faultAt)
	}
	if len(d.faults) > 0 {
		return nil, d.report(name)
	}
	return f, nil
}

// ParseCluster is [Parse] for a file that has no Node document.
func ParseCluster(name string, data []byte) (Cluster, error) {
	f, err := Parse(name, data)
	if err != nil {
		return Cluster{}, err
	} else if len(f.Nodes) > 0 {
		return Cluster{}, fmt.Errorf("%s must hold one Cluster document and no other", name)
	}
	return f.Cluster, nil
}

// faultAt takes the faults of the checks, but for those that only follow from a value having been left out.
func (d *decoder) faultAt(path string, err error) {
	if err != nil && !d.refused[path] {
		d.fault(&yaml.Node{Line: d.lineOf(path)}, path, err)
	}
}

// text takes UTF-8 and, as Windows' tools write it, UTF-16.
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

func field(mapping *yaml.Node, name string) string {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if len(pair) == 2 && pair[0].Value == name {
			return cmp.Or(pair[1].Alias, pair[1]).Value
		}
	}
	return ""
}

func document[T Cluster | Node](d *decoder, root *yaml.Node, s *shape, path string) (content T) {
	d.lines[path] = root.Line
	if data := d.value(root, s, path, 0); data != nil && d.room >= 0 {
		if err := json.Unmarshal(data, &content); err != nil {
			d.fault(root, "", err)
		}
	}
	return content
}

// lineOf returns the line of a field, or if it is a default of what holds it.
func (d *decoder) lineOf(path string) int {
	for d.lines[path] == 0 && path != "" {
		path = path[:max(strings.LastIndexAny(path, ".["), 0)]
	}
	return max(d.lines[path], 1)
}

func (d *decoder) report(name string) error {
	slices.SortFunc(d.faults, func(a, b located) int { return cmp.Or(a.line-b.line, strings.Compare(a.text, b.text)) })
	var errs []error
	for _, f := range slices.Compact(d.faults) {
		errs = append(errs, fmt.Errorf("%s:%d: %s", name, f.line, f.text))
	}
	if len(d.faults) > maxFaults {
		errs = append(errs, fmt.Errorf("%s: there may be more faults than these", name))
	}
	return errors.Join(errs...)
}
