// Escape tries each way in which a file's owner can take a directory out of its project quota, and prints how it went.
package main

import (
	"fmt"
	"log"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// From linux/fs.h.
const (
	getAttributes, setAttributes = 0x801c581f, 0x401c5820
	inheritProject               = 0x20000000
)

func main() {
	if err := os.MkdirAll(os.Args[1], 0o755); err != nil {
		log.Fatal(err)
	}
	dir, err := os.Open(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	var attributes [7]uint32
	var flags int64
	try := func(what string, request uint64, argument unsafe.Pointer) {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, dir.Fd(), uintptr(request), uintptr(argument))
		fmt.Printf("%s refused: %t\n", what, errno == unix.EPERM)
	}
	try("reading", getAttributes, unsafe.Pointer(&attributes))
	attributes[3] = 0 // the project
	try("another project", setAttributes, unsafe.Pointer(&attributes))
	try("another project, with high bits", 1<<32|setAttributes, unsafe.Pointer(&attributes))
	_, _, _ = unix.Syscall(unix.SYS_IOCTL, dir.Fd(), unix.FS_IOC_GETFLAGS, uintptr(unsafe.Pointer(&flags)))
	flags &^= inheritProject
	try("no inheritance", unix.FS_IOC_SETFLAGS, unsafe.Pointer(&flags))
}
