package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/keelson-os/keelson/api/config"
)

// comments are the doc comments of package config's fields, each on one line, by "Type.Field".
type comments map[string]string

func readComments(dir string) (comments, error) {
	paths, err := filepath.Glob(filepath.Join(dir, "*.go"))
	if err != nil {
		return nil, err
	}
	found := comments{}
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		if err != nil {
			return nil, err
		}
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.TypeSpec); ok {
				found.addType(spec)
			}
		}
	}
	return found, nil
}

func (c comments) addType(spec *ast.TypeSpec) {
	for node := range ast.Preorder(spec) {
		if field, ok := node.(*ast.Field); ok && len(field.Names) > 0 {
			c[spec.Name.Name+"."+field.Names[0].Name] = strings.Join(strings.Fields(field.Doc.Text()), " ")
		}
	}
}

// of returns "" for a field of one of Kubernetes' types, even if ours has the same name.
func (c comments) of(t reflect.Type, field reflect.StructField) string {
	if !isOurs(t) {
		return ""
	}
	return c[t.Name()+"."+field.Name]
}

func isOurs(t reflect.Type) bool { return t.PkgPath() == reflect.TypeFor[config.Cluster]().PkgPath() }

// documentTypes returns the kinds of document. Package config relies on their order in the schema.
func documentTypes() []reflect.Type {
	return []reflect.Type{reflect.TypeFor[config.Cluster](), reflect.TypeFor[config.Node]()}
}

func jsonName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return name
}
