package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/textfile"
	"github.com/keelson-os/keelson/cli/pemfile"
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

// readSmall returns the text of a key or the like, in UTF-8.
func readSmall(path string) ([]byte, error) {
	data, err := readUpTo(path, maxSmallFile)
	switch {
	case err != nil:
		return nil, err
	case len(data) == 0:
		return nil, fmt.Errorf("%s is empty", inputName(path))
	case len(data) > maxSmallFile:
		return nil, fmt.Errorf("%s is larger than %d KiB", inputName(path), maxSmallFile>>10)
	}
	return textfile.Decode(data)
}

// readPEM returns the certificates and keys in a file.
func readPEM(path string) (*pemfile.File, error) {
	text, err := readSmall(path)
	if err != nil {
		return nil, err
	}
	return pemfile.Parse(inputName(path), text)
}

// inputName is what errors call a file that is read.
func inputName(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}

// fromStart reads a file wherever its offset is.
func fromStart(f *os.File) io.Reader { return io.NewSectionReader(f, 0, math.MaxInt64) }

// createOutput is for what is not text. It takes "-" for standard output, and overwrites nothing.
func createOutput(path string) (*os.File, error) {
	if path != "-" {
		return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	} else if isTerminal(os.Stdout) {
		return nil, errors.New("this is not for a terminal; name a file, or use a pipe")
	}
	return os.Stdout, nil
}
