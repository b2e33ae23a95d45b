package config

import (
	"reflect"
	"strings"
)

// similarField returns a field of t, at any depth, that typed may be a slip for.
func similarField(t reflect.Type, typed string) string {
	if t.Kind() == reflect.Map {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return ""
	}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name != typed && within(2, strings.ToLower(name), strings.ToLower(typed)) {
			return name
		}
		if found := similarField(field.Type, typed); found != "" {
			return found
		}
	}
	return ""
}

// within reports whether a few insertions, deletions and replacements turn a into b.
func within(edits int, a, b string) bool {
	switch {
	case a == "" || b == "":
		return len(a)+len(b) <= edits
	case a[0] == b[0]:
		return within(edits, a[1:], b[1:])
	default:
		return edits > 0 && (within(edits-1, a[1:], b) || within(edits-1, a, b[1:]) || within(edits-1, a[1:], b[1:]))
	}
}
