package efi

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// writing keeps one writer from making the mount read-only under another.
var writing sync.Mutex

func (v Variable) write(attributes uint32, data []byte) (err error) {
	writing.Lock()
	defer writing.Unlock()
	if err := unix.Mount("", Path, "", unix.MS_REMOUNT, ""); err != nil {
		return fmt.Errorf("the firmware's variables cannot be written: %w", err)
	}
	defer func() { _ = unix.Mount("", Path, "", unix.MS_REMOUNT|unix.MS_RDONLY, "") }() // only a precaution
	// The kernel marks most variables immutable.
	if f, err := os.Open(v.path()); err == nil {
		_ = unix.IoctlSetPointerInt(int(f.Fd()), unix.FS_IOC_SETFLAGS, 0) // the write reports a failure
		f.Close()
	} else if len(data) == 0 {
		return nil
	}
	if len(data) == 0 {
		err = os.Remove(v.path())
	} else if f, failed := os.OpenFile(v.path(), os.O_WRONLY|os.O_CREATE, 0o600); failed != nil {
		err = failed
	} else {
		_, err = f.Write(append(binary.LittleEndian.AppendUint32(nil, attributes), data...))
		err = errors.Join(err, f.Close())
	}
	if err != nil {
		return fmt.Errorf("the firmware did not store a variable: %w", err)
	}
	return nil
}
