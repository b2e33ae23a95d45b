// Package infile reads the files that a user names on the command line. Everywhere, "-" is standard input.
package infile

import (
	"fmt"
	"io"
	"math"
	"os"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/textfile"
	"github.com/keelson-os/keelson/cli/pemfile"
)

const maxSmallFile = 256 << 10

// Config reads a configuration. It returns an empty one if path is empty.
func Config(path string) (*config.File, error) {
	if path == "" {
		return &config.File{}, nil
	}
	text, err := ConfigText(path)
	if err != nil {
		return nil, err
	}
	return config.Parse(path, text)
}

// ConfigText reads a configuration without parsing it. One that is too large is left for the parser to refuse.
func ConfigText(path string) ([]byte, error) { return readUpTo(path, config.MaxFileSize) }

// Small returns the text of a key or a similar small file, in UTF-8.
func Small(path string) ([]byte, error) {
	data, err := readUpTo(path, maxSmallFile)
	switch {
	case err != nil:
		return nil, err
	case len(data) == 0:
		return nil, fmt.Errorf("%s is empty", Name(path))
	case len(data) > maxSmallFile:
		return nil, fmt.Errorf("%s is larger than %d KiB", Name(path), maxSmallFile>>10)
	}
	return textfile.Decode(data)
}

// PEM returns the certificates and keys in a file.
func PEM(path string) (*pemfile.File, error) {
	text, err := Small(path)
	if err != nil {
		return nil, err
	}
	return pemfile.Parse(Name(path), text)
}

// Name is what errors call the file at path.
func Name(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}

// FromStart reads all of a file, wherever its offset is, and leaves the offset alone.
func FromStart(f *os.File) io.Reader { return io.NewSectionReader(f, 0, math.MaxInt64) }

// readUpTo reads one byte past the limit, so that the caller can tell that the file is longer.
func readUpTo(path string, limit int64) ([]byte, error) {
	if path == "-" {
		return io.ReadAll(io.LimitReader(os.Stdin, limit+1))
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, limit+1))
}
