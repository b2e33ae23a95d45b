//go:build !linux

package atomicfile

import "errors"

func renameUnlessTaken(_, _ string) error { return errors.ErrUnsupported }

func swap(_, _ string) error { return errors.ErrUnsupported }
