package state

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/keelson-os/keelson/api/textfile"
	"github.com/keelson-os/keelson/base/atomicfile"
)

// readText is for any text in the home, since a person may have copied it there through an editor.
func readText(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return textfile.Decode(data)
}

// load returns an [fs.ErrNotExist] for a missing file.
func load[T any](format atomicfile.Format[T], path string) (content T, err error) {
	text, err := readText(path)
	if err != nil {
		return content, err
	}
	return decode(format, path, text)
}

// decode names the line of a syntax error, since that comes from an edit which the user can undo.
func decode[T any](format atomicfile.Format[T], name string, text []byte) (content T, err error) {
	if len(bytes.TrimSpace(text)) == 0 {
		return content, fmt.Errorf("%s is empty", name)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); ok {
		line := 1 + bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n"))
		return content, fmt.Errorf("%s, line %d: it is not the JSON that Keelson wrote: %w", name, line, syntax)
	}
	content, err = format.Decode(text)
	if err != nil {
		return content, fmt.Errorf("%s: %w", name, err)
	}
	return content, nil
}

// exists reports whether anything is at path. A link to a drive that is not plugged in counts.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// keepCopy saves a file that is about to be replaced, if there is one, beside it.
// The copy's name ends in a hash of its content, so no copy replaces another.
func keepCopy(path string) error {
	if !exists(path) {
		return nil
	}
	_, err := copyAside(path)
	return err
}

// copyAside is [keepCopy] for a file that is there, and returns the copy's path.
func copyAside(path string) (string, error) {
	old, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("keep a copy of %s: %w", path, err)
	}
	kept := fmt.Sprintf("%s.%.4x", path, sha256.Sum256(old))
	return kept, atomicfile.WriteFile(kept, old, 0o600)
}
