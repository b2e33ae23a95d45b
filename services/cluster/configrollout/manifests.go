package configrollout

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// oldBoolean matches what YAML 1.1, and so kubectl, takes for true or false, and YAML 1.2 for text.
var oldBoolean = regexp.MustCompile(`^([yY]|[yY]es|YES|[nN]|[nN]o|NO|[oO]n|ON|[oO]ff|OFF)$`)

// quoteOldBooleans migrates a manifest that the first release stored. That release read it as YAML 1.2, so the result
// is a text that kubectl's reader takes to mean what the manifest meant then. All else in it stays as it is.
func quoteOldBooleans(manifest string) string {
	var found []*yaml.Node
	for documents := yaml.NewDecoder(strings.NewReader(manifest)); ; {
		var document yaml.Node
		if documents.Decode(&document) != nil { // the end; a manifest with a fault in its syntax was never stored
			break
		}
		found = appendOldBooleans(found, &document)
	}
	lines := strings.SplitAfter(manifest, "\n")
	for _, word := range slices.Backward(found) { // so that the columns of those before it hold
		if word.Line <= len(lines) {
			lines[word.Line-1] = quoteAt(lines[word.Line-1], word)
		}
	}
	return strings.Join(lines, "")
}

func appendOldBooleans(found []*yaml.Node, n *yaml.Node) []*yaml.Node {
	if n.Kind == yaml.ScalarNode && n.Style == 0 && oldBoolean.MatchString(n.Value) {
		return append(found, n)
	}
	for _, child := range n.Content {
		found = appendOldBooleans(found, child)
	}
	return found
}

// quoteAt puts quotes round a word. Its column counts characters, and is that of its anchor if it has one.
func quoteAt(line string, word *yaml.Node) string {
	characters := []rune(line)
	rest := string(characters[min(word.Column-1, len(characters)):])
	if word.Anchor != "" {
		rest = strings.TrimLeft(strings.TrimPrefix(rest, "&"+word.Anchor), " \t")
	}
	after, ok := strings.CutPrefix(rest, word.Value)
	if !ok {
		return line
	}
	return line[:len(line)-len(rest)] + `"` + word.Value + `"` + after
}
