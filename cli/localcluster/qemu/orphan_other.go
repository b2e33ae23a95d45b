//go:build !linux

package qemu

import "syscall"

// Only Linux can do this, and [CheckHost] refuses every other system.
func endsWithUs() *syscall.SysProcAttr { return nil }
