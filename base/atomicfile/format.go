package atomicfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
)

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

// ErrDamaged is the error for a document that cannot be parsed.
var ErrDamaged = errors.New("damaged")

// ErrNewer is the error for a document that a later release wrote.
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
		return content, fmt.Errorf("%w %s: %w", ErrDamaged, f.Name, err)
	}
	if e.Format != f.Name || e.Version < 1 {
		return content, fmt.Errorf("found %q version %d where %s should be", e.Format, e.Version, f.Name)
	}
	if e.Version > f.Version {
		return content, fmt.Errorf("%s version %d was %w; this one reads up to version %d",
			f.Name, e.Version, ErrNewer, f.Version)
	}
	if err := json.Unmarshal(e.Content, &content); err != nil {
		return content, fmt.Errorf("%w %s: %w", ErrDamaged, f.Name, err)
	}
	return content, nil
}

// Save writes content to path, where only its owner can read it.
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
