//go:build !linux

package driver

import (
	"errors"
	"time"
)

func kill(int, time.Duration) error { return errors.ErrUnsupported }

func closeInheritedOnExec() {}
