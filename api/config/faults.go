package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A faultFunc is told what is wrong with the field at a dotted path. It ignores nil, so a check can pass it any result.
type faultFunc func(path string, err error)

// in returns the same function for the fields below a path.
func (f faultFunc) in(prefix string) faultFunc {
	return func(path string, err error) { f(joinPath(prefix, path), err) }
}

func joinPath(prefix, path string) string { return strings.Trim(prefix+"."+path, ".") }

func itemPath(path string, i int) string { return fmt.Sprintf("%s[%d]", path, i) }

// collectFaults runs a check, and joins all that it finds.
func collectFaults(check func(faultFunc)) error {
	var errs []error
	check(func(path string, err error) {
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", path, err))
		}
	})
	return errors.Join(errs...)
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// unknownName is the error for a name that is not among the known ones. It suggests one that is near.
func unknownName(what, typed string, known []string) error {
	spelledOut := strings.Replace(typed, "Args", "Arguments", 1)
	for edits := range min(3, 1+len(typed)/2) {
		for _, name := range known {
			if name == spelledOut || withinEdits(edits, strings.ToLower(name), strings.ToLower(typed)) {
				return fmt.Errorf("unknown %s %.100q; did you mean %q?", what, typed, name)
			}
		}
	}
	return fmt.Errorf("unknown %s %.100q%s", what, typed, choices(what, known))
}

// choices ends a message with the names that would do, if they are few enough for one line.
func choices(what string, known []string) string {
	const most = 12
	if len(known) == 0 || len(known) > most {
		return ""
	}
	return "; the " + what + "s here are: " + strings.Join(known, ", ")
}

// withinEdits reports whether a few insertions, deletions and replacements turn a into b.
func withinEdits(edits int, a, b string) bool {
	switch {
	case a == "" || b == "":
		return len(a)+len(b) <= edits
	case a[0] == b[0]:
		return withinEdits(edits, a[1:], b[1:])
	case edits == 0:
		return false
	default:
		return withinEdits(edits-1, a[1:], b) || withinEdits(edits-1, a, b[1:]) || withinEdits(edits-1, a[1:], b[1:])
	}
}

func checkBetween(value, least, most int) error {
	if value < least || value > most {
		return fmt.Errorf("is %d, and must be from %d to %d", value, least, most)
	}
	return nil
}

// checkLength refuses a list with more entries than most lists may have.
func checkLength(length int) error {
	if length > maxListLength {
		return fmt.Errorf("has more than %d entries", maxListLength)
	}
	return nil
}

func checkOneOf(value string, allowed ...string) error {
	if !slices.Contains(allowed, value) {
		return fmt.Errorf("is %q, and must be one of: %s", value, strings.Join(allowed, ", "))
	}
	return nil
}
