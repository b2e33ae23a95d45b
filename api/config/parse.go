package config

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

// Limits on a configuration file.
const (
	MaxSize  = 256 << 10
	maxDepth = 32
)

// ParseCluster reads a YAML file that holds one Cluster document. name is for
// its errors. Defaults are not filled in, so the caller can tell what was set.
func ParseCluster(name string, data []byte) (Cluster, error) {
	body, err := onlyDocument(name, data)
	if err != nil {
		return Cluster{}, err
	}
	var c Cluster
	if err := yaml.NodeToValue(body, &c, yaml.Strict()); err != nil {
		return Cluster{}, locate(name, err)
	}
	if c.APIVersion == "" || c.Kind == "" {
		return Cluster{}, fmt.Errorf("%s: the document needs apiVersion: %s and kind: Cluster", name, APIVersion)
	}
	filled := c
	filled.SetDefaults()
	var errs []error
	for _, fault := range filled.faults() {
		errs = append(errs, fmt.Errorf("%s:%d: %w", name, lineOf(body, fault.path), fault))
	}
	if len(errs) > 0 {
		return Cluster{}, errors.Join(errs...)
	}
	return c, nil
}

func onlyDocument(name string, data []byte) (ast.Node, error) {
	if len(data) > MaxSize {
		return nil, fmt.Errorf("%s is larger than %d KiB", name, MaxSize>>10)
	}
	text := strings.ReplaceAll(string(bytes.TrimPrefix(data, []byte("\ufeff"))), "\r\n", "\n")
	var tokens token.Tokens
	depth := 0
	for _, t := range lexer.Tokenize(text) {
		switch t.Type {
		case token.CommentType:
			continue
		case token.DocumentHeaderType:
			// The parser takes two headers in a row for the end of the file.
			if len(tokens) > 0 && tokens[len(tokens)-1].Type == token.DocumentHeaderType {
				continue
			}
		case token.AliasType:
			return nil, fmt.Errorf("%s:%d: YAML aliases are not accepted", name, t.Position.Line)
		case token.SequenceStartType, token.MappingStartType:
			depth++
		case token.SequenceEndType, token.MappingEndType:
			depth--
		}
		if depth > maxDepth {
			return nil, fmt.Errorf("%s:%d: brackets are nested more than %d deep", name, t.Position.Line, maxDepth)
		}
		tokens = append(tokens, t)
	}
	file, err := parser.Parse(tokens, 0)
	if err != nil {
		return nil, locate(name, err)
	}
	var body ast.Node
	for _, doc := range file.Docs {
		if doc.Body == nil {
			continue
		}
		if body != nil {
			return nil, fmt.Errorf("%s:%d: a second document; the file must hold one Cluster document", name, doc.Body.GetToken().Position.Line)
		}
		body = doc.Body
	}
	if body == nil {
		return nil, fmt.Errorf("%s holds no Cluster document", name)
	}
	return body, nil
}

func locate(name string, err error) error {
	e, ok := errors.AsType[yaml.Error](err)
	if !ok || e.GetToken() == nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	message := e.GetMessage()
	if strings.Contains(message, "'\t'") || strings.Contains(message, "tab character") {
		message = "it is indented with a tab; YAML takes only spaces"
	}
	if _, unknown := errors.AsType[*yaml.UnknownFieldError](err); unknown {
		if field := similarField(reflect.TypeFor[Cluster](), e.GetToken().Value); field != "" {
			message += fmt.Sprintf("; did you mean %q?", field)
		}
	}
	return fmt.Errorf("%s:%d: %s", name, e.GetToken().Position.Line, message)
}

// lineOf returns the line of a field, or of the document if it is a default.
func lineOf(body ast.Node, field string) int {
	if path, err := yaml.PathString("$." + field); err == nil {
		if node, err := path.FilterNode(body); err == nil && node != nil {
			return node.GetToken().Position.Line
		}
	}
	return body.GetToken().Position.Line
}
