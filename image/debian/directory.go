package debian

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"pault.ag/go/debian/deb"
)

// addDirectory lists the .deb files of a directory.
func (x *Index) addDirectory(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return fmt.Errorf("%s: %w", SourceVariable, err)
	}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".deb" {
			continue
		}
		file := filepath.Join(dir, entry.Name())
		data, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		paragraph, err := describe(data, hashOf(data))
		if err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
		x.add(paragraph, origin{download: copyFrom(file)})
	}
	return nil
}

// describe returns the paragraph that a Packages file would have for a .deb file.
func describe(data []byte, hash string) (string, error) {
	archive, err := deb.Load(bytes.NewReader(data), "")
	if err != nil {
		return "", err
	}
	defer archive.Close()
	var paragraph strings.Builder
	for _, field := range []string{"Package", "Version", "Architecture", "Depends", "Pre-Depends", "Breaks"} {
		if value := archive.Control.Values[field]; value != "" {
			fmt.Fprintf(&paragraph, "%s: %s\n", field, value)
		}
	}
	return paragraph.String() + "SHA256: " + hash, nil
}

func copyFrom(file string) func(context.Context, Package, string) error {
	return func(_ context.Context, _ Package, path string) error {
		data, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		return os.WriteFile(path, data, 0o644)
	}
}
