package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// faults takes what is wrong with the field at a dotted path. It ignores nil.
type faults func(path string, err error)

func (f faults) in(prefix string) faults {
	return func(path string, err error) { f(join(prefix, path), err) }
}

func join(prefix, path string) string { return strings.Trim(prefix+"."+path, ".") }

func item(path string, i int) string { return fmt.Sprintf("%s[%d]", path, i) }

func collect(check func(faults)) error {
	var errs []error
	check(func(path string, err error) {
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", path, err))
		}
	})
	return errors.Join(errs...)
}

func keys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// unknown is the error for a name that is not among the known ones. It suggests one that is near.
func unknown(what, typed string, known []string) error {
	for edits := range min(3, 1+len(typed)/2) {
		for _, name := range known {
			if within(edits, strings.ToLower(name), strings.ToLower(typed)) {
				return fmt.Errorf("unknown %s %.100q; did you mean %q?", what, typed, name)
			}
		}
	}
	return fmt.Errorf("unknown %s %.100q", what, typed)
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

func oneOf(value string, allowed ...string) error {
	if !slices.Contains(allowed, value) {
		return fmt.Errorf("is %q, and must be one of: %s", value, strings.Join(allowed, ", "))
	}
	return nil
}
