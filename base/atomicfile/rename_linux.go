package atomicfile

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// renameUnlessTaken returns an [os.ErrExist] if something has the new name.
func renameUnlessTaken(from, to string) error { return renameWith(unix.RENAME_NOREPLACE, from, to) }

// swap swaps two names in one step.
func swap(a, b string) error { return renameWith(unix.RENAME_EXCHANGE, a, b) }

// renameWith returns an [errors.ErrUnsupported] on a filesystem that does not know the flag.
func renameWith(flag uint, from, to string) error {
	err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, flag)
	if errors.Is(err, unix.EINVAL) {
		return errors.ErrUnsupported
	}
	if err != nil {
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return nil
}
