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

// write makes efivarfs writable for the time of one change.
func (v Variable) write(attributes uint32, data []byte) error {
	writing.Lock()
	defer writing.Unlock()
	if err := unix.Mount("", Path, "", unix.MS_REMOUNT, ""); err != nil {
		return fmt.Errorf("the firmware's variables cannot be written: %w", err)
	}
	defer func() { _ = unix.Mount("", Path, "", unix.MS_REMOUNT|unix.MS_RDONLY, "") }() // only a precaution
	if err := writeVariableFile(v.path(), attributes, data); err != nil {
		return fmt.Errorf("the firmware did not store a variable: %w", err)
	}
	return nil
}

// writeVariableFile stores a variable in the one write that efivarfs demands, or removes it if data is empty.
func writeVariableFile(path string, attributes uint32, data []byte) error {
	exists := makeMutable(path)
	if len(data) == 0 {
		if !exists {
			return nil
		}
		return os.Remove(path)
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(append(binary.LittleEndian.AppendUint32(nil, attributes), data...))
	return errors.Join(err, f.Close())
}

// makeMutable clears the immutable flag, which the kernel sets on most variables. It reports whether the file is there.
func makeMutable(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	_ = unix.IoctlSetPointerInt(int(f.Fd()), unix.FS_IOC_SETFLAGS, 0) // if this fails, so does the write
	return true
}
