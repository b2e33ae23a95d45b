//go:build !linux

package efi

import "errors"

// The CLI links this package for the variables' names and formats alone.
func (Variable) write(uint32, []byte) error { return errors.ErrUnsupported }
