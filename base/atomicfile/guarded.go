package atomicfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// ErrOccupied is the error of [ReplaceIf] for a path that holds a file which may not be replaced.
var ErrOccupied = errors.New("the path holds a file that may not be replaced")

// errDisplaced is the one failure after which the temporary name holds somebody else's file.
var errDisplaced = errors.New("it could not be put back")

// ReplaceIf is like [Replace], for a directory in which others may write at the same time. Only its owner can read the
// new file.
//
// When write has returned, mayReplace is asked about path, which may be free. If a file is in the way, it is asked
// again about that file under a temporary name, where nobody can swap it for another. If it says no either time, the
// file stays at path and the error is [ErrOccupied].
func ReplaceIf(path string, mayReplace func(path string) bool, write func(*os.File) error) error {
	temporary, err := writeTemporary(path, write)
	if err != nil {
		return err
	}
	err = install(temporary, path, mayReplace)
	if !errors.Is(err, errDisplaced) {
		os.RemoveAll(temporary)
	}
	if err != nil {
		return err
	}
	// A drop directory may be written to, but not opened.
	if err := SyncDir(filepath.Dir(path)); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}

// install gives a finished file its name. What had that name is left under the temporary one, to be removed.
func install(temporary, path string, mayReplace func(string) bool) error {
	if !mayReplace(path) {
		return ErrOccupied
	}
	err := renameUnlessTaken(temporary, path)
	if errors.Is(err, fs.ErrExist) {
		err = swapIf(temporary, path, mayReplace)
	}
	if errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, errDisplaced) {
		// On such a filesystem, as on NFS, the first check is all that can be done.
		return os.Rename(temporary, path)
	}
	return err
}

// swapIf swaps the two files, and swaps them back unless the one that was at path may be replaced.
func swapIf(temporary, path string, mayReplace func(string) bool) error {
	if err := swap(temporary, path); err != nil {
		return err
	}
	if mayReplace(temporary) {
		return nil
	}
	if err := swap(temporary, path); err != nil {
		return fmt.Errorf("what was at %s is now %s, and %w: %w", path, temporary, errDisplaced, err)
	}
	return ErrOccupied
}
