package home

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/keelson-os/keelson/api/textfile"
	"github.com/keelson-os/keelson/durable"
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
func load[T any](format durable.Format[T], path string) (content T, err error) {
	text, err := readText(path)
	if err != nil {
		return content, err
	}
	if content, err = format.Decode(text); err != nil {
		return content, fmt.Errorf("%s: %w", path, err)
	}
	return content, nil
}

// taken reports whether anything has a name. A link to a drive that is not plugged in has.
func taken(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// keepCopy saves a file that is about to be replaced, if there is one, beside it.
// The copy's name ends in a hash of its content, so no copy replaces another.
func keepCopy(path string) error {
	if !taken(path) {
		return nil
	}
	old, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("keep a copy of %s: %w", path, err)
	}
	return durable.WriteFile(fmt.Sprintf("%s.%.4x", path, sha256.Sum256(old)), old, 0o600)
}
