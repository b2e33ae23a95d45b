// Package sysctl sets kernel parameters.
package sysctl

import (
	"errors"
	"os"
	"strings"
)

// Set writes each value to the parameter with its dotted name.
func Set(values map[string]string) error {
	var errs []error
	for name, value := range values {
		errs = append(errs, os.WriteFile("/proc/sys/"+strings.ReplaceAll(name, ".", "/"), []byte(value), 0))
	}
	return errors.Join(errs...)
}
