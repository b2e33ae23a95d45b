package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// A source is the text of a new file. Its methods find the places where YAML would not read what the writer meant.
// Their errors never quote text, which may be a password. A nil source finds nothing.
type source struct {
	lines [][]rune
	// aliased has the nodes that an alias refers to.
	aliased map[*yaml.Node]bool
}

func newSource(text string, roots []*yaml.Node) *source {
	src := &source{aliased: map[*yaml.Node]bool{}}
	// The parser counts these as line ends too.
	text = strings.NewReplacer("\u0085", "\n", "\u2028", "\n", "\u2029", "\n").Replace(text)
	for line := range strings.SplitSeq(text, "\n") {
		src.lines = append(src.lines, []rune(line))
	}
	todo := slices.Clone(roots)
	for len(todo) > 0 {
		n := todo[0]
		src.aliased[n.Alias] = true
		todo = append(todo[1:], n.Content...)
	}
	return src
}

// beginsWith looks at the text, for what the parser leaves no trace of.
func (src *source) beginsWith(n *yaml.Node, r rune) bool {
	if n.Line < 1 || n.Line > len(src.lines) {
		return false
	}
	line := src.lines[n.Line-1]
	return 1 <= n.Column && n.Column <= len(line) && line[n.Column-1] == r
}

func needsQuotes(why string) error { return fmt.Errorf("it needs quotes ('...'): %s", why) }

func isPlain(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Style == 0 }

// isOldBoolean reports whether YAML 1.1, which kubectl reads, takes this for true or false, though YAML 1.2 does not.
func isOldBoolean(text string) bool {
	return len(text) <= 3 && slices.Contains([]string{"y", "yes", "on", "n", "no", "off"}, strings.ToLower(text))
}

// misread checks one value, but not the values inside it.
func (src *source) misread(n *yaml.Node, s *schemaNode) error {
	if src == nil {
		return nil
	}
	switch {
	case src.hasStrayTag(n):
		return needsQuotes("YAML takes what begins with ! for a tag, and drops it")
	case src.hasStrayAnchor(n, s):
		return needsQuotes("YAML takes what begins with & for an anchor, and drops it")
	case s.WriteOnly && n.Kind != yaml.ScalarNode:
		return needsQuotes("YAML takes it for a list or a mapping")
	case s.WriteOnly && isPlain(n) && n.Value != "" && isCutAtHash(n):
		return needsQuotes("YAML takes the # in it for the start of a comment")
	case s.field == "kernelArguments" && isCutAtComma(n):
		return needsQuotes("in brackets YAML ends an argument at a comma")
	case s.field == "moduleParameters.*" && hasValueCutAtComma(n):
		return errors.New("a value with a comma needs quotes ('...'): in braces YAML ends it at the comma")
	case isPlain(n) && hasCurlyQuotes(n.Value):
		return errors.New("it is in curly quotes, which YAML takes for a part of it; use straight ones")
	case isPlain(n) && hasInvisible(n.Value):
		return errors.New("it holds an invisible character, such as a no-break space; delete that, or use quotes")
	case s.Type == "" && isPlain(n) && isOldBoolean(n.Value):
		return fmt.Errorf("%s may be meant as text or not; write true or false, or put quotes round it", n.Value)
	case s.Type == "" && isPlain(n) && n.ShortTag() != "!!str" && !isNull(n) && isPadded(n):
		return fmt.Errorf("%.100s may be meant as text or not; drop the leading zero, or put quotes round it", n.Value)
	}
	return checkEmpty(n, s)
}

func isPadded(n *yaml.Node) bool { return n.ShortTag() != "!!timestamp" && decimal(n.Value) != n.Value }

// isCutAtHash tells "abc #def" from "abc # a comment".
func isCutAtHash(n *yaml.Node) bool {
	comment := strings.TrimLeft(n.LineComment, "#")
	return comment != "" && !unicode.IsSpace(rune(comment[0]))
}

// hasValueCutAtComma finds {a: b,c}, in which YAML takes c for a key with no value.
func hasValueCutAtComma(n *yaml.Node) bool {
	for i := 2; n.Kind == yaml.MappingNode && i+1 < len(n.Content); i += 2 {
		before, key, value := n.Content[i-1], n.Content[i], n.Content[i+1]
		if followsComma(before, key) && isPlain(before) && isNull(value) && value.Value == "" {
			return true
		}
	}
	return false
}

// followsComma reports whether only a comma, with no space, lies between two nodes.
func followsComma(before, next *yaml.Node) bool {
	return next.Line == before.Line && next.Column == before.Column+len(before.Value)+len(",")
}

func hasCurlyQuotes(text string) bool {
	const quotes = "“”„‘’«»"
	return strings.TrimLeft(text, quotes) != text && strings.TrimRight(text, quotes) != text
}

func hasInvisible(text string) bool {
	return strings.TrimSpace(text) != text || strings.ContainsAny(text, "\u00ad\u200b\u2060\ufeff")
}

func (src *source) hasStrayTag(n *yaml.Node) bool {
	if n.Style&yaml.TaggedStyle == 0 {
		return isPlain(n) && src.beginsWith(n, '!') // a lone "!"
	}
	return !slices.Contains([]string{"!!str", "!!int", "!!float", "!!bool", "!!seq", "!!map"}, n.Tag)
}

// hasStrayAnchor lets an anchor that nothing refers to pass where the field's own syntax rules out an &.
func (src *source) hasStrayAnchor(n *yaml.Node, s *schemaNode) bool {
	if n.Anchor == "" || !isPlain(n) || src.aliased[n] {
		return false
	}
	freeText := []string{
		"username", "accessKey", "clientID", "usernameClaim", "usernamePrefix", "groupsClaim", "groupsPrefix",
		"serial", "model", "providerID", "*",
	}
	name := s.field[strings.LastIndex(s.field, ".")+1:]
	return n.Value == "" || s.WriteOnly || s.Type == "string" && slices.Contains(freeText, name)
}

// misreadKeys finds text that has become a key of the mapping, where an error about that key would show it.
// It returns the field that the text belongs to.
func (src *source) misreadKeys(mapping *yaml.Node, s *schemaNode) (at *yaml.Node, field string, err error) {
	if src == nil {
		return nil, "", nil
	}
	var secret *yaml.Node // the key before, if its value is a secret without quotes
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, value := pair[0], pair[1]
		known := s.Properties[key.Value]
		if known == nil && secret != nil && secret.Line == key.Line && (isNull(value) || s.Properties != nil) {
			return key, secret.Value, needsQuotes("in braces YAML ends it at a comma, and no field follows this one")
		}
		if end := strings.IndexAny(key.Value, ":= "); end > 0 && s.Properties[key.Value[:end]] != nil {
			return key, key.Value[:end], errors.New("a colon and a space must follow the field's name")
		}
		if src.hasStrayTag(key) {
			return key, "", errors.New("a key has a tag; YAML takes what begins with ! for one, and drops it")
		}
		if known == nil {
			known = s.AdditionalProperties
		}
		secret = nil
		if known != nil && known.WriteOnly && isPlain(value) {
			secret = key
		}
	}
	return nil, "", nil
}

// explainPasted looks, round the line where the parser stopped, for what comes along from a web page.
func explainPasted(text string, line int) (at int, advice string) {
	lines := strings.Split(text, "\n")
	for i := max(line-1, 1); i <= min(line+1, len(lines)); i++ {
		l := strings.TrimLeft(lines[i-1], " -")
		switch {
		case strings.HasPrefix(lines[i-1], "```"):
			return i, "it is the fence of a Markdown block; delete that line"
		case strings.HasPrefix(l, "\u00a0") || strings.Contains(l, ":\u00a0"):
			return i, "it has a no-break space where YAML takes only a plain one"
		}
	}
	return 0, ""
}

// explainQuotes rewords the parser's errors about a value that begins with one of YAML's own characters.
// For an alias the parser gives no line, and quotes the value.
func explainQuotes(text string, line int, cause string) (at int, advice string) {
	const key = `(?:([\w./-]+)["']?:[ \t]+)`
	lines := strings.Split(text, "\n")
	if name, ok := strings.CutPrefix(cause, "unknown anchor '"); ok {
		advice = needsQuotes("YAML takes what begins with * for an alias, and no anchor has that name").Error()
		alias := regexp.MustCompile(`^[^#]*?(?:` + key + `|^[ \t]*|[\[,-][ \t]*)\*` +
			regexp.QuoteMeta(strings.TrimSuffix(name, "' referenced")) + `(?:[^\w-]|$)`)
		for i, l := range lines {
			if match := alias.FindStringSubmatch(l); match != nil {
				return i + 1, strings.TrimPrefix(match[1]+": "+advice, ": ")
			}
		}
		return line, advice
	}
	if line > len(lines) || strings.Contains(cause, "tab character") {
		return 0, ""
	}
	starKey := regexp.MustCompile(`^(?:[^#]*[{,])?[ \t]*\*(?:\.[\w.-]+)?[ \t]*:(?:\s|$)`)
	if strings.Contains(cause, "alphabetic or numeric") && starKey.MatchString(lines[line-1]) {
		return line, `a key that begins with * needs quotes, as in "*": YAML takes it for an alias`
	}
	// The parser counts from 0 in some of its errors.
	special := regexp.MustCompile(`^[^#'"\t]*?` + key + "([!&*@%`,]|[|>][^\\s\\d+-])")
	for i := line; i <= min(line+1, len(lines)); i++ {
		if match := special.FindStringSubmatch(lines[i-1]); match != nil && !isProperty(lines[i-1][len(match[0])-1:]) {
			return i, match[1] + ": " + needsQuotes("YAML gives its first character a meaning of its own").Error()
		}
	}
	return 0, ""
}

// isProperty reports whether text begins with a well-formed anchor, alias or standard tag, which cannot be to blame.
func isProperty(text string) bool {
	return regexp.MustCompile(`^(&[\w-]+(\s|$)|\*[\w-]+\s*([,}\]#]|$)|!!\w+\s)`).MatchString(text)
}
