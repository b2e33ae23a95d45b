// Package atomicfile writes files so that a reader, or the next boot after a power cut, finds the old content or the
// new and never a mixture. A [Format] adds a name and a version to a JSON document that is stored that way.
package atomicfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// WriteFile replaces path with data, creating its directories as needed.
func WriteFile(path string, data []byte, mode fs.FileMode) error {
	if err := MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return Replace(path, mode, func(f *os.File) error {
		if _, err := f.Write(data); err != nil {
			return fmt.Errorf("write %s: %w", path, err)
		}
		return nil
	})
}

// Replace replaces path with the file that write fills. The directory must exist, and write must not close the file.
// If write fails, its error is returned and path stays as it was.
func Replace(path string, mode fs.FileMode, write func(*os.File) error) error {
	temporary, err := writeTemporary(path, func(f *os.File) error {
		if err := f.Chmod(mode); err != nil {
			return err
		}
		return write(f)
	})
	if err != nil {
		return err
	}
	if err := os.Rename(temporary, path); err != nil {
		return errors.Join(fmt.Errorf("write %s: %w", path, err), os.Remove(temporary))
	}
	return SyncDir(filepath.Dir(path))
}

// writeTemporary puts a new file on the disk beside path, and returns its name. A failure leaves no file behind.
func writeTemporary(path string, write func(*os.File) error) (string, error) {
	f, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err != nil {
		return "", fmt.Errorf("write %s: %w", path, errors.Unwrap(err)) // without the temporary name
	}
	if err := write(f); err != nil {
		return "", errors.Join(err, f.Close(), os.Remove(f.Name()))
	}
	if err := errors.Join(f.Sync(), f.Close()); err != nil {
		return "", errors.Join(fmt.Errorf("write %s: %w", path, err), os.Remove(f.Name()))
	}
	return f.Name(), nil
}

// Rename gives a file or a directory a new name in the same directory, and returns once that name is on the disk.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(to))
}

// Overwrite replaces the start of a file where it lies on the disk. Up to one sector is written whole or not at all.
func Overwrite(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return WriteAndClose(f, data)
}

// WriteAndClose returns once data is on the disk. The file is closed in any case.
func WriteAndClose(f *os.File, data []byte) error {
	if _, err := f.Write(data); err != nil {
		return errors.Join(err, f.Close())
	}
	return errors.Join(f.Sync(), f.Close())
}

// MkdirAll makes the directories of a path that are missing, so that they outlast a power cut. It syncs no other
// directory, since one on a read-only filesystem cannot be.
func MkdirAll(dir string, mode fs.FileMode) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MkdirAll(filepath.Dir(dir), mode); err != nil {
		return err
	}
	if err := os.Mkdir(dir, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return SyncDir(filepath.Dir(dir))
}

// SyncDir makes the creation, renaming and removal of dir's entries durable.
func SyncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
