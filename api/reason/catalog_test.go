package reason

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// declaredCodes returns the value of each constant of the type Code in this package, by its name.
func declaredCodes(t *testing.T) map[string]Code {
	t.Helper()
	paths, _ := filepath.Glob("*.go")
	declared := map[string]Code{}
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			if name, value, ok := asCode(node); ok {
				declared[name] = value
			}
		}
	}
	return declared
}

func asCode(node ast.Node) (name string, value Code, ok bool) {
	spec, ok := node.(*ast.ValueSpec)
	if !ok || len(spec.Values) != 1 {
		return "", "", false
	}
	typeName, hasType := spec.Type.(*ast.Ident)
	literal, isLiteral := spec.Values[0].(*ast.BasicLit)
	if !hasType || typeName.Name != "Code" || !isLiteral {
		return "", "", false
	}
	text, _ := strconv.Unquote(literal.Value)
	return spec.Names[0].Name, Code(text), true
}

func TestEveryDeclaredCodeIsInTheCatalogOnce(t *testing.T) {
	// Codes that differ only in case would share an anchor in docs/reasons.md.
	entries := map[string]int{}
	for _, entry := range Catalog() {
		entries[strings.ToLower(string(entry.Code))]++
	}
	declared := declaredCodes(t)
	for name, code := range declared {
		if name != string(code) {
			t.Errorf("the constant %s has the value %s", name, code)
		}
		if count := entries[strings.ToLower(string(code))]; count != 1 {
			t.Errorf("%s is in the catalog %d times", name, count)
		}
	}
	if len(declared) != len(entries) {
		t.Errorf("%d codes are declared, and the catalog has %d", len(declared), len(entries))
	}
}

func TestEveryCodeHasAMeaningAndAdvice(t *testing.T) {
	sentence := regexp.MustCompile(`^\S.*\.$`)
	for _, entry := range Catalog() {
		if !sentence.MatchString(entry.Meaning) {
			t.Errorf("%s: the meaning %q is no sentence", entry.Code, entry.Meaning)
		}
		advice := entry.AdviceFor("a", "dns")
		if advice == "" || strings.HasSuffix(advice, ".") {
			t.Errorf("%s: the advice %q must be a clause, with no full stop", entry.Code, advice)
		}
		if strings.ContainsAny(advice, "{}") || strings.Count(advice, `"`)%2 != 0 {
			t.Errorf("%s: the advice %q has an unknown placeholder or an open quote", entry.Code, advice)
		}
	}
}

func TestAdviceNamesTheNodeIfItIsKnown(t *testing.T) {
	entry := Entry{Advice: "{keelson} logs {service}; describe {node}"}
	if got := entry.AdviceFor("a", "dns"); got != "keelson --node a logs dns; describe a" {
		t.Errorf("with names, the advice is %q", got)
	}
	if got := entry.AdviceFor("", ""); got != "keelson logs SERVICE; describe NODE" {
		t.Errorf("without names, the advice is %q", got)
	}
}
