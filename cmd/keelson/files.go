package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/api/config"
)

const maxSmallFile = 256 << 10

// readUpTo takes "-" for standard input. It reads a byte past the limit, so that a longer file can be told.
func readUpTo(path string, limit int64) ([]byte, error) {
	f := os.Stdin
	if path != "-" {
		var err error
		if f, err = os.Open(path); err != nil {
			return nil, err
		}
		defer f.Close()
	}
	return io.ReadAll(io.LimitReader(f, limit+1))
}

// readFile leaves one that is larger than a configuration for its parser to refuse.
func readFile(path string) ([]byte, error) { return readUpTo(path, config.MaxSize) }

// readSmall is for keys and the like.
func readSmall(path string) ([]byte, error) {
	data, err := readUpTo(path, maxSmallFile)
	if err == nil && (len(data) == 0 || len(data) > maxSmallFile) {
		err = fmt.Errorf("%s is empty, or larger than %d KiB", path, maxSmallFile>>10)
	}
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}

// fromStart reads a file wherever its offset is.
func fromStart(f *os.File) io.Reader { return io.NewSectionReader(f, 0, math.MaxInt64) }

// produce makes a file, for its owner's eyes only, that appears whole or not at all.
func produce(path string, write func(*os.File) error) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; write a file, and copy that to a device with dd", path)
	}
	f, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err != nil {
		return fmt.Errorf("write %s: %w", path, errors.Unwrap(err))
	}
	defer os.RemoveAll(f.Name())
	if err := errors.Join(write(f), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}

// createOutput is for what is not text. It takes "-" for standard output, and overwrites nothing.
func createOutput(path string) (*os.File, error) {
	if path != "-" {
		return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	} else if isTerminal(os.Stdout) {
		return nil, errors.New("this is not for a terminal; name a file, or use a pipe")
	}
	return os.Stdout, nil
}
