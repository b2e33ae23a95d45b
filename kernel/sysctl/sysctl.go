// Package sysctl reads and sets kernel parameters, through /proc/sys.
package sysctl

import (
	"errors"
	"os"
	"strings"
)

// path returns a parameter's file. A name has dots between its parts, or slashes if a part itself has a dot.
func path(name string) string {
	if !strings.Contains(name, "/") {
		name = strings.ReplaceAll(name, ".", "/")
	}
	return "/proc/sys/" + name
}

// Set writes each value to the parameter with its name. One that fails does not keep the others from being set.
func Set(values map[string]string) error {
	var errs []error
	for name, value := range values {
		errs = append(errs, os.WriteFile(path(name), []byte(value), 0))
	}
	return errors.Join(errs...)
}

// Get returns a parameter in the form that [Set] takes.
func Get(name string) (string, error) {
	value, err := os.ReadFile(path(name))
	return string(value), err
}
