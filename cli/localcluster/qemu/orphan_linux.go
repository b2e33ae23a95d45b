package qemu

import "syscall"

// endsWithUs has the kernel end a child whose parent is killed.
func endsWithUs() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
