package infile

import (
	"fmt"
	"os"
	"path/filepath"
)

// Within returns the path of a file that a configuration in dir names. It is never standard input.
func Within(dir, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	if path := filepath.Join(dir, name); path != "-" {
		return path
	}
	return "./-"
}

// Regular reads a file of at most limit bytes. It refuses a pipe or a device, which might never end.
func Regular(path string, limit int64) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	data, err := readUpTo(path, limit)
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, limit>>20)
	}
	return data, err
}
