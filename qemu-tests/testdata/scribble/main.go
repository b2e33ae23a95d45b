// Scribble makes a directory, overwrites its block on the device, and has the filesystem note an error.
package main

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const freeze, thaw, fiemap = 0xc0045877, 0xc0045878, 0xc020660b

func main() {
	dir, device := os.Args[1], os.Args[2]
	made := os.MkdirAll(dir+"/inner", 0o755)
	directory, err1 := os.Open(dir)
	disk, err2 := os.OpenFile(device, os.O_WRONLY|os.O_SYNC, 0)
	if err := errors.Join(made, err1, err2); err != nil {
		log.Fatal(err)
	}
	// The kernel's struct fiemap, with room for one extent. Freezing empties the journal, which would fix the block.
	extents := [11]uint64{1: 4096, 3: 1}
	for _, request := range []uintptr{freeze, thaw, fiemap} {
		if _, _, failure := unix.Syscall(
			unix.SYS_IOCTL,
			directory.Fd(),
			request,
			uintptr(unsafe.Pointer(&extents)),
		); failure != 0 {
			log.Fatal(failure)
		}
	}
	var info unix.Stat_t
	_, err1 = disk.WriteAt(bytes.Repeat([]byte("scribble"), 512), int64(extents[5]))
	if err := errors.Join(err1, unix.Stat(device, &info)); err != nil {
		log.Fatal(err)
	}
	if err := os.WriteFile(
		fmt.Sprintf("/host/sys/fs/ext4/dm-%d/trigger_fs_error", unix.Minor(info.Rdev)),
		[]byte("scribbled on"),
		0,
	); err != nil {
		log.Fatal(err)
	}
}
