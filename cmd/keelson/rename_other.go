//go:build !linux

package main

import "errors"

func renameUnlessTaken(_, _ string) error { return errors.ErrUnsupported }
func exchange(_, _ string) error          { return errors.ErrUnsupported }
