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
	var words []*yaml.Node
	documents := yaml.NewDecoder(strings.NewReader(manifest))
	for {
		var document yaml.Node
		if documents.Decode(&document) != nil { // This is the end, since a manifest with bad syntax was never stored.
			break
		}
		words = appendOldBooleans(words, &document)
	}
	lines := strings.SplitAfter(manifest, "\n")
	for _, word := range slices.Backward(words) { // Backwards, so that a quote does not shift the next word.
		if word.Line <= len(lines) {
			lines[word.Line-1] = quoteAt(lines[word.Line-1], word)
		}
	}
	return strings.Join(lines, "")
}

func appendOldBooleans(words []*yaml.Node, n *yaml.Node) []*yaml.Node {
	if n.Kind == yaml.ScalarNode && n.Style == 0 && oldBoolean.MatchString(n.Value) {
		return append(words, n)
	}
	for _, child := range n.Content {
		words = appendOldBooleans(words, child)
	}
	return words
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
