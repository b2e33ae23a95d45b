// Package sysctl sets kernel parameters.
package sysctl

import (
	"errors"
	"os"
	"strings"
)

// path takes dots between a name's parts, or slashes where a part has a dot.
func path(name string) string {
	if !strings.Contains(name, "/") {
		name = strings.ReplaceAll(name, ".", "/")
	}
	return "/proc/sys/" + name
}

// Set writes each value to the parameter with its name.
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
