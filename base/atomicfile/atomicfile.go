// Package atomicfile writes files so that a reader, or the next boot after a
// power cut, finds the old content or the new and never a mixture.
package atomicfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// WriteFile replaces path with data, creating its folders as needed.
func WriteFile(path string, data []byte, mode fs.FileMode) error {
	dir := filepath.Dir(path)
	if err := MkdirAll(dir, 0o755); err != nil {
		return err
	}
	f, err := os.CreateTemp(dir, "."+filepath.Base(path)+"-*")
	if err != nil {
		return err
	}
	defer f.Close()
	err = f.Chmod(mode)
	if err == nil {
		err = WriteAndClose(f, data)
	}
	if err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("write %s: %w", path, err), os.Remove(f.Name()))
	}
	return SyncDir(dir)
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

// MkdirAll makes the folders of a path that are missing, so that they outlast a power cut. It syncs no other folder,
// since one on a read-only filesystem cannot be.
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

// A Format is a versioned JSON document: {"format", "version", "content"}.
// Raise Version when an older release could not safely use the new content.
type Format[T any] struct {
	Name    string
	Version int
}

type envelope struct {
	Format  string          `json:"format"`
	Version int             `json:"version"`
	Content json.RawMessage `json:"content"`
}

// ErrNewer marks a document that a later release wrote.
var ErrNewer = errors.New("written by a newer release of Keelson")

// Encode returns content as a document.
func (f Format[T]) Encode(content T) ([]byte, error) {
	raw, err := json.Marshal(content)
	if err != nil {
		return nil, err
	}
	return json.Marshal(envelope{f.Name, f.Version, raw})
}

// Decode reads a document, refusing another format or a newer version.
func (f Format[T]) Decode(data []byte) (T, error) {
	var e envelope
	var content T
	if err := json.Unmarshal(data, &e); err != nil {
		return content, fmt.Errorf("damaged %s: %w", f.Name, err)
	}
	if e.Format != f.Name || e.Version < 1 {
		return content, fmt.Errorf("found %q version %d where %s should be", e.Format, e.Version, f.Name)
	}
	if e.Version > f.Version {
		return content, fmt.Errorf(
			"%s version %d was %w; this one reads up to version %d",
			f.Name,
			e.Version,
			ErrNewer,
			f.Version,
		)
	}
	if err := json.Unmarshal(e.Content, &content); err != nil {
		return content, fmt.Errorf("damaged %s: %w", f.Name, err)
	}
	return content, nil
}

// Save writes content to path, for its owner's eyes only.
func (f Format[T]) Save(path string, content T) error {
	data, err := f.Encode(content)
	if err != nil {
		return err
	}
	return WriteFile(path, data, 0o600)
}

// Load reads what Save wrote. A missing file is an [fs.ErrNotExist].
func (f Format[T]) Load(path string) (T, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		var zero T
		return zero, err
	}
	content, err := f.Decode(data)
	if err != nil {
		return content, fmt.Errorf("%s: %w", path, err)
	}
	return content, nil
}
