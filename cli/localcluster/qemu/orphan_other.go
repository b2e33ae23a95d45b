//go:build !linux

package qemu

import "syscall"

// endsWithUs is never reached here, since local clusters need Linux.
func endsWithUs() *syscall.SysProcAttr { return nil }
