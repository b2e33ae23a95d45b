package debian

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// debsDir is the directory of the cache that holds the packages' files. It can serve as a source.
const debsDir = "debs"

// A packageError is a failure to download or unpack one package.
type packageError struct {
	pin Pin
	err error
}

func (e *packageError) Error() string { return fmt.Sprintf("%s: %v", e.pin, e.err) }
func (e *packageError) Unwrap() error { return e.err }

func hashOf(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func (p Pin) fileName() string { return fmt.Sprintf("%s_%.16s.deb", p.Name, p.SHA256) }

// content returns the package's file, which it downloads into dir unless it is there. Either way its hash is checked.
func (p Package) content(ctx context.Context, dir string) ([]byte, error) {
	file := filepath.Join(dir, p.Pin().fileName())
	if data, err := p.readChecked(file); err == nil {
		return data, nil
	}
	if err := p.origin.download(ctx, p, file); err != nil {
		return nil, errors.Join(err, os.RemoveAll(file))
	}
	data, err := p.readChecked(file)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(file))
	}
	return data, nil
}

func (p Package) readChecked(file string) ([]byte, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	if hashOf(data) != p.SHA256 {
		return nil, ErrWrongHash
	}
	return data, nil
}
